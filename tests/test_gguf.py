"""GGUF files as the gguf package writes them: on disk, on a hub of our own, and in Ollama's store."""

import http.server
import json
import re
import threading
import time

import pytest

from validation import gguf_files, gguf_mixers

CHECK = "check --gpus RTX3060 --json"
CONFIG = gguf_files.config_of("llama")
MIB = 2**20
WEIGHTS = 56_657_920  # the real llama.cpp prints 54.03 MiB


@pytest.fixture
def model(tmp_path):
    gguf_files.write(tmp_path / "mine.gguf", CONFIG)
    return tmp_path / "mine.gguf"


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/api/models/me/Mine-GGUF"):
            names = ["README.md", "mine-Q8_0.gguf", "mine-F16.gguf"]
            self.answer(200, json.dumps({"id": "me/Mine-GGUF", "siblings": [{"rfilename": n} for n in names]}).encode())
        elif self.path == "/me/Mine-GGUF/resolve/main/mine-F16.gguf":
            self.server.tokens.append(self.headers["Authorization"])
            self.answer(302, b"", {"Location": "/storage"})
        elif self.path.endswith("mine-Q8_0.gguf"):
            self.answer(403, b"", {"X-Error-Code": "GatedRepo"})
        elif self.path == "/storage":
            self.server.tokens.append(self.headers["Authorization"])
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            whole = self.server.model.read_bytes()
            self.server.sent += last + 1 - first
            self.answer(206, whole[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(whole)}"})
        else:
            self.answer(404, b"")

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for key, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(model):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.model, server.sent, server.tokens = model, 0, []
        server.variables = {
            "HF_HUB_OFFLINE": "0",
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_TOKEN": "hf_secret",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("words", ["mine.gguf", "--model mine.gguf", "-- llama-server -m mine.gguf"])
def test_a_file_is_sized_from_its_header(willfit, model, words):
    answer = willfit(f"{CHECK} {words}").json
    assert answer["gpu"]["parts"]["weights"] == WEIGHTS
    assert answer["engine"] == {"kv_tokens": 16384, "gpu_layers": 9, "requests": []}
    assert answer["findings"] == []


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: whole[:5000], "ends after 5,000 bytes, inside its GGUF header"),
        (lambda whole: whole[:8] + b"\xff" * 8 + whole[16:], "damaged near byte 16"),
        (lambda whole: whole[:24] + bytes(len(whole)), "a metadata key is empty"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda _: b"<html>", "not a GGUF file"),
    ],
)
def test_a_bad_header_is_refused_quickly(willfit, model, damage, message):
    model.write_bytes(damage(model.read_bytes()))
    start = time.monotonic()
    run = willfit(f"{CHECK} mine.gguf")
    assert time.monotonic() - start < 10
    assert (run.status, run.json["error"]["where"]) == (2, "mine.gguf")
    assert message in run.json["error"]["message"]


def test_an_unfinished_download_is_sized_and_named(willfit, model):
    model.write_bytes(model.read_bytes()[:MIB])
    answer = willfit(f"{CHECK} mine.gguf").json
    assert answer["gpu"]["parts"]["weights"] == WEIGHTS
    assert [finding["code"] for finding in answer["findings"]] == ["gguf-incomplete"]


def test_only_the_header_comes_from_the_hub_and_the_token_stays_there(willfit, hub):
    answer = willfit(f"{CHECK} -- llama-server -hf me/Mine-GGUF:F16", **hub.variables).json
    assert answer["gpu"]["parts"]["weights"] == WEIGHTS
    assert hub.sent == 2 * MIB
    assert hub.tokens == ["Bearer hf_secret", None]


def test_a_quantisation_that_the_hub_lacks_lists_the_others(willfit, hub):
    run = willfit(f"{CHECK} --model me/Mine-GGUF:Q2_K", **hub.variables)
    assert "no Q2_K file. It has mine-F16.gguf, mine-Q8_0.gguf" in run.json["error"]["message"]


def test_offline_the_name_serves_and_the_hub_is_left_alone(willfit, hub):
    answer = willfit(f"{CHECK} --model me/Qwen3-8B-GGUF:Q8_0", **hub.variables | {"HF_HUB_OFFLINE": "1"}).json
    assert answer["model"]["name"] == "Qwen/Qwen3-8B in Q8_0"
    assert hub.tokens == []


def test_a_pulled_model_is_read_with_its_parameters(willfit, model, tmp_path):
    (tmp_path / "blobs").mkdir()
    model.rename(tmp_path / "blobs" / "sha256-a")
    (tmp_path / "blobs" / "sha256-b").write_text('{"num_ctx": 8192}')
    layers = [{"mediaType": f"image.{kind}", "digest": f"sha256:{n}"} for kind, n in [("model", "a"), ("params", "b")]]
    manifest = tmp_path / "manifests" / "host" / "library" / "mine" / "latest"
    manifest.parent.mkdir(parents=True)
    manifest.write_text(json.dumps({"layers": layers}))
    answer = willfit(f"{CHECK} -- ollama run mine", OLLAMA_MODELS=str(tmp_path)).json
    assert (answer["gpu"]["parts"]["weights"], answer["engine"]["kv_tokens"]) == (WEIGHTS, 8192)


def test_a_modelfile_is_a_job(willfit, tmp_path):
    lines = ["FROM qwen2.5:14b", 'SYSTEM """', "PARAMETER num_gpu 1", '"""', "PARAMETER num_ctx 32768"]
    (tmp_path / "Modelfile").write_text("\n".join(lines))
    run = willfit("check Modelfile --gpus RTX3080Ti --no-environment")
    assert run.status == 0
    assert run.out.startswith("FITS, PARTLY ON THE CPU")
    assert "Why (Modelfile:5)" in run.out
    assert "All layers fit with num_ctx" in run.out


def test_scripts_reach_their_engines(willfit, model, tmp_path):
    (tmp_path / "a.py").write_text("from llama_cpp import Llama\nllm = Llama('mine.gguf', n_gpu_layers=-1, n_ctx=1024)")
    (tmp_path / "b.sh").write_text("N=4\n./llama-server -m mine.gguf \\\n  -ngl $N -c 2048")
    (tmp_path / "c.py").write_text(
        "from exllamav2 import ExLlamaV2, ExLlamaV2Config, ExLlamaV2Cache_Q4\n"
        "model = ExLlamaV2(ExLlamaV2Config('Qwen2.5-14B-Instruct-exl2-4_25'))\n"
        "cache = ExLlamaV2Cache_Q4(model, max_seq_len=8192, lazy=True)\n"
        "model.load_autosplit(cache)\n"
    )
    assert willfit(f"{CHECK} a.py").json["engine"] == {"kv_tokens": 1024, "gpu_layers": 9, "requests": []}
    assert willfit(f"{CHECK} b.sh").json["engine"] == {"kv_tokens": 2048, "gpu_layers": 4, "requests": []}
    assert willfit(f"{CHECK} c.py").json["gpu"]["parts"]["kv_cache"] == (48 * 9 + 32) * MIB


def test_a_file_that_the_hub_withholds_is_refused_with_the_cause(willfit, hub):
    run = willfit(f"{CHECK} --model me/Mine-GGUF:Q8_0", **hub.variables)
    assert (run.status, "It is gated" in run.json["error"]["message"]) == (2, True)


def test_the_hub_gets_no_token_where_the_user_forbids_it(willfit, hub):
    willfit(f"{CHECK} --model me/Mine-GGUF:F16", **hub.variables, HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    assert hub.tokens == [None, None]


def test_the_cache_serves_the_main_branch_before_an_old_revision(willfit, model, tmp_path):
    cache = tmp_path / "hf" / "hub" / "models--me--Mine-GGUF"
    for path, data in {
        "refs/main": b"b",
        "snapshots/a/m.gguf": b"old",
        "snapshots/b/m.gguf": model.read_bytes(),
    }.items():
        (cache / path).parent.mkdir(parents=True)
        (cache / path).write_bytes(data)
    assert willfit(f"{CHECK} --model me/Mine-GGUF").json["gpu"]["parts"]["weights"] == WEIGHTS


@pytest.mark.parametrize("family", gguf_mixers.CONFIGS)
def test_a_newer_family_is_the_same_by_its_config_and_by_its_file(check_files, tmp_path, family):
    config = gguf_files.config_of(family)
    gguf_files.write(tmp_path / "m-F16.gguf", config)
    read, named = (
        check_files(f"--gpus L4 {model} -- llama-server -m m-F16.gguf -c 4096", {"m/config.json": json.dumps(config)})
        for model in ("", "--model m")
    )
    assert named["gpu"]["parts"] == pytest.approx(read["gpu"]["parts"], rel=1e-3)
    assert not any("is not modelled" in each for each in read["assumptions"])


def test_a_mixture_that_is_too_large_is_told_which_experts_to_leave_on_the_host(check_files):
    job = "--gpus RTX3060 -- llama-server -m Qwen3-30B-A3B-Q4_K_M.gguf -c 8192 -ngl 99"
    (fix,) = (each["fix"] for each in check_files(job)["findings"] if each["code"] == "buffers-too-large")
    layers = int(re.search(r"--n-cpu-moe (\d+) fits", fix)[1])
    assert check_files(f"{job} --n-cpu-moe {layers}")["verdict"] == "fits"
    assert check_files(f"{job} --n-cpu-moe {layers - 2}")["verdict"] != "fits"


def test_a_plan_moves_experts_before_whole_layers(willfit):
    job = "plan --json --gpus RTX3060 -- llama-server -m Qwen3-30B-A3B-Q4_K_M.gguf -c 8192 -ngl 99"
    assert list(json.loads(willfit(job).out)["plans"][0]["changes"]) == ["n_cpu_moe"]


def test_a_draft_takes_what_it_would_take_alone(check_files):
    def parts(flags, build="b10488"):
        return check_files(f"--gpus H100 --with llama.cpp=={build} -- llama-server -c 8192 {flags}")["gpu"]["parts"]

    main, small = "-m Qwen3-8B-Q4_K_M.gguf", "Qwen3-0.6B-Q8_0.gguf"
    alone, draft, both = parts(main), parts(f"-m {small}"), parts(f"{main} -md {small}")
    for part in ("weights", "kv_cache", "activations"):
        assert both[part] == alone[part] + draft[part]
    assert parts(f"{main} -md {small} -devd none")["weights"] == alone["weights"]
    # Each of the four slots had a context of its own.
    assert parts(f"{main} -md {small}", "b9100")["kv_cache"] == alone["kv_cache"] + 4 * draft["kv_cache"]


def test_multi_token_prediction_adds_a_layer_and_a_state_for_each_guess(check_files):
    job = "--gpus H100 -- llama-server -c 8192 -m Qwen3.5-27B-Q4_K_M.gguf"
    mtp = f"{job} --spec-type draft-mtp --spec-draft-n-max"
    plain, none, one, two = (check_files(line)["gpu"]["parts"] for line in (job, f"{mtp} 0", f"{mtp} 1", f"{mtp} 2"))
    assert 0 < none["weights"] - plain["weights"] < plain["weights"] / 50
    assert none["kv_cache"] - plain["kv_cache"] == 8192 * 2 * 4 * 256 * 2  # keys and values of 4 heads, in f16
    assert two["kv_cache"] - one["kv_cache"] == one["kv_cache"] - none["kv_cache"] > 0


def test_an_unknown_draft_is_listed(check_files):
    answer = check_files("--gpus H100 -- llama-server -m Qwen3-8B-Q4_K_M.gguf -md mine.gguf")
    assert "the draft mine.gguf, which is not here" in answer["unmodelled"]


@pytest.mark.parametrize(
    ("command", "model"),
    [
        ("ollama run qwen3.5:9b", "Qwen3.5-9B"),
        ("llama-server -m gemma-4-E4B-it-Q8_0.gguf", "gemma-4-E4B-it"),
        ("llama-server -m Qwen3-VL-8B-Thinking-Q4_K_M.gguf", "Qwen3-VL-8B"),
        ("llama-server -m Nemotron-3-Nano-30B-A3B-Q8_0.gguf", "Nemotron-3-Nano-30B-A3B"),
    ],
)
def test_newer_models_are_known_by_name(check_files, command, model):
    assert any(
        model in each.partition("sized as")[2] for each in check_files(f"--gpus H100 -- {command}")["assumptions"]
    )
