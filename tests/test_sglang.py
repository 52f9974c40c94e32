"""SGLang, from the commands and files that users have, and against what real servers logged."""

import json
import re

import pytest

GIB = 2**30
QWEN = "Qwen/Qwen3-8B"
ON_L4 = "--gpus L4 --with sglang==0.5.22"


@pytest.fixture
def serve(check_files):
    return lambda line, options=ON_L4: check_files(f"{options} -- python -m sglang.launch_server --model-path {line}")


def codes(answer):
    return [finding["code"] for finding in answer["findings"]]


# docs/sglang.md names the logs.
@pytest.mark.parametrize(
    ("line", "options", "tokens", "within"),
    [
        (f"{QWEN} --mem-fraction-static 0.85", ON_L4, 22_939, 0.02),
        (f"{QWEN} --mem-fraction-static 0.85 --quantization fp8 --kv-cache-dtype fp8_e4m3", ON_L4, 142_369, 0.01),
        (f"{QWEN} --mem-frac 0.85 --speculative-algo EAGLE3 --speculative-draft an/eagle", ON_L4, 8_827, 0.05),
        ("Qwen/Qwen2.5-32B-Instruct --tp 4", "--gpus 4xL4 --with sglang==0.4.3", 46_611, 0.06),
    ],
)
def test_the_pool_is_what_the_server_logged(serve, line, options, tokens, within):
    answer = serve(line, options)
    assert answer["verdict"] != "oom"
    assert answer["engine"]["kv_tokens"] == pytest.approx(tokens, rel=within)


def test_every_way_to_start_the_server_gives_one_answer(check_files):
    files = {
        "serve.yaml": f"model-path: {QWEN}\nmem-fraction-static: 0.8\ntensor-parallel-size: 2\napi-key: x\n",
        "serve.py": f"import sglang as sgl\nsgl.Engine(model_path={QWEN!r}, mem_fraction_static=0.8, tp_size=2)\n",
    }
    lines = [
        f"-- sglang serve {QWEN} --mem-fraction-static 0.8 --tp 2",
        f"-- python3 -m sglang.launch_server --model {QWEN} --mem-fraction-static=0.8 --tp-size 2 --port 30000",
        "-- sglang serve --config serve.yaml",
        "serve.yaml",
        "serve.py",
    ]
    answers = [check_files(f"--gpus 2xL4 --with sglang==0.5.22 {line}", files) for line in lines]
    assert all(answer["gpu"] == answers[0]["gpu"] and answer["unmodelled"] == [] for answer in answers)
    assert (answers[0]["job"]["ranks"], list(answers[0]["versions"])) == (2, ["sglang"])


def test_an_image_s_tag_gives_the_release(check_files):
    answer = check_files(f"--gpus L40S -- docker run --gpus all lmsysorg/sglang:v0.5.9-runtime sglang serve {QWEN}")
    assert answer["versions"]["sglang"]["version"] == "0.5.9"


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--mem-fraction-static 0.7", "sglang-pool-too-small"),
        ("--mem-fraction-static 0.97", "sglang-no-room-beside-pool"),
    ],
)
def test_each_fix_that_a_finding_names_fits(serve, flags, code):
    options = f"{ON_L4} --gpus 2xL4"
    answer = serve(f"{QWEN} {flags}", options)
    assert (answer["verdict"], codes(answer)) == ("oom", [code])
    fixes = re.findall(r"--[a-z-]+(?: (?!or )[\w.]*\w)?", answer["findings"][0]["fix"])
    assert fixes
    assert [fix for fix in fixes if serve(f"{QWEN} {flags} {fix}", options)["verdict"] != "fits"] == []


@pytest.mark.parametrize("flags", ["", "--mem-fraction-static 0.8"])
def test_it_needs_the_card_on_which_it_just_holds_a_request(serve, flags):
    def on(gib):
        return serve(f"Qwen/Qwen3-14B --context-length 32768 {flags}", f"--gpus 1x{gib:.2f}GiB --with sglang==0.5.22")

    parts = on(36)["gpu"]["need_parts"]
    need = sum(part["bytes"] for part in parts) / GIB
    assert min(part["bytes"] for part in parts) >= 0
    assert on(need - 0.05)["engine"]["kv_tokens"] < 32768 <= on(need + 0.05)["engine"]["kv_tokens"]


def test_a_short_pool_fails_only_a_job_with_long_requests(serve):
    line = f"{QWEN} --mem-fraction-static 0.85"
    answer = serve(line)
    assert answer["verdict"] == "fits"
    assert "sglang-short-pool" in codes(answer)
    assert serve(line, f"{ON_L4} --longest-row 30000")["verdict"] == "oom"
    assert serve(line, f"{ON_L4} --longest-row 1000")["engine"]["requests"] == [
        {"tokens": 1000, "count": answer["engine"]["kv_tokens"] // 1000}
    ]


def test_data_parallel_attention_keeps_every_head_on_each_card(serve):
    def token_bytes(flags):
        answer = serve(f"Qwen/Qwen3-30B-A3B --tp 4 {flags}", "--gpus 4xH100 --with sglang==0.5.22")
        assert (answer["job"]["ranks"], answer["unmodelled"]) == (4, [])
        return answer["gpu"]["parts"]["kv_cache"] // answer["engine"]["kv_tokens"]

    assert token_bytes("--dp 4 --enable-dp-attention") == token_bytes("--attn-dp-size 4") == 4 * token_bytes("")
    assert codes(serve(f"{QWEN} --tp 4 --attn-dp-size 3", "--gpus 4xH100"))[0] == "refused-setting"


def test_a_hierarchical_cache_pins_a_pool_for_every_rank(serve):
    line, options = f"{QWEN} --tp 2 --enable-hierarchical-cache", "--gpus 2xH100 --host-ram 128GiB"
    answer = serve(line, options)
    assert answer["limit"] == "host"
    assert answer["host"]["pinned_bytes"] >= 2 * 2 * answer["gpu"]["parts"]["kv_cache"] * 0.999
    assert serve(f"{line} --hicache-size 20", options)["verdict"] == "fits"


def test_a_bad_value_names_its_line(willfit, tmp_path):
    (tmp_path / "serve.yaml").write_text(f"model-path: {QWEN}\nmem-fraction-static: 85\n")
    run = willfit("check serve.yaml --json --gpus L4")
    assert (run.status, run.json["error"]["where"]) == (2, "serve.yaml:2")


def test_the_command_of_a_plan_fits(willfit):
    out = willfit("plan --gpus 2xL4 -- sglang serve --model-path Qwen/Qwen3-14B").out
    command = re.search(r"Run: (.+)", out)[1]
    assert "--tp-size 2" in command
    assert willfit(f"check --gpus 2xL4 -- {command}").status == 0


def test_why_names_the_fraction_that_holds_the_weights(willfit):
    log = (
        "Load weight begin. avail mem=20.00 GB\n"
        "Load weight end. type=Qwen3ForCausalLM, avail mem=4.00 GB, mem usage=16.00 GB.\n"
        "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.\n"
    )
    assert "above 0.80" in json.dumps(willfit("why - --json", stdin=log).json)
