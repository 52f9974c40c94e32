"""vLLM, from the commands and files that users have, and against what real servers logged."""

import json
import re

import pytest

GIB = 2**30
LLAMA = "meta-llama/Llama-3.1-8B-Instruct"

# From the logs of llm-d-planner's sweep on H100s (docs/vllm.md): the model and its flags, the release, the pool's
# tokens, and the GiB of weights and of CUDA graphs.
SWEEP = [
    (LLAMA, "0.19.0", 476_016, 14.99, 0.91),
    (f"{LLAMA} --kv-cache-dtype fp8", "0.19.0", 952_032, 14.99, 0.91),
    (f"{LLAMA} --dtype float32", "0.19.0", 175_296, 29.98, 0.79),
    (f"{LLAMA} -tp 2", "0.19.0", 1_044_688, 7.51, 0.76),
    (f"{LLAMA} -tp 4", "0.19.0", 2_209_792, 3.77, 0.67),
    (f"{LLAMA} -pp 2", "0.19.0", 1_075_312, 7.51, 0.65),
    (f"{LLAMA} -pp 4", "0.19.0", 2_257_264, 4.26, 0.51),
    ("codellama/CodeLlama-7b-hf", "0.19.0", 126_256, 12.56, 0.89),
    ("google/gemma-2-2b-it", "0.19.0", 670_160, 4.90, 0.71),
    ("google/gemma-2-9b-it", "0.19.0", 168_880, 17.22, 1.09),
    ("google/gemma-2-27b-it", "0.19.0", 58_672, 50.72, 1.23),
    ("google/gemma-3-4b-it", "0.19.0", 468_144, 8.58, 0.67),
    ("google/gemma-3-12b-it", "0.19.0", 130_304, 23.31, 0.94),
    ("google/gemma-3-27b-it", "0.19.0", 36_560, 51.45, 1.14),
    ("microsoft/phi-4", "0.19.0", 241_568, 27.39, 1.07),
    ("mistralai/Mixtral-8x7B-Instruct-v0.1 -tp 2", "0.19.0", 465_936, 43.51, 0.93),
    ("Qwen/Qwen2.5-7B-Instruct", "0.19.0", 1_096_000, 14.25, 0.87),
    ("Qwen/Qwen2.5-7B-Instruct -tp 4", "0.19.0", 5_043_280, 3.55, 0.64),
    ("Qwen/Qwen2.5-72B-Instruct -tp 2", "0.19.0", 19_920, 67.80, 1.61),
    ("Qwen/Qwen3-8B", "0.19.0", 418_688, 15.27, 0.96),
    ("Qwen/Qwen3-30B-A3B", "0.19.0", 168_288, 56.88, 1.41),
    (f"{LLAMA} --quantization fp8", "0.19.0", 529_248, 8.49, 0.87),
    ("deepseek-ai/DeepSeek-V2-Lite", "0.19.0", 1_505_552, 29.43, None),
    ("meta-llama/Llama-4-Scout-17B-16E-Instruct -tp 4", "0.19.0", 365_968, 53.12, 1.13),
    ("Qwen/Qwen3-14B", "0.16.0", 274_848, 27.52, None),
    ("Qwen/Qwen3-14B", "0.17.0", 297_152, 27.52, None),
    ("Qwen/Qwen3-14B", "0.18.0", 296_400, 27.52, None),
]


def serve(willfit, line, options="--gpus H100 --with vllm==0.19.0"):
    return willfit(f"check --json {options} -- vllm serve {line}")


@pytest.mark.parametrize(("line", "version", "tokens", "weights", "graphs"), SWEEP)
def test_the_pool_is_what_the_server_logged(willfit, line, version, tokens, weights, graphs):
    flags = "--max-model-len 8192 --gpu-memory-utilization 0.95"
    answer = serve(willfit, f"{line} {flags}", f"--gpus 4xH100 --with vllm=={version}").json
    assert answer["verdict"] != "oom"
    assert answer["engine"]["kv_tokens"] == pytest.approx(tokens, rel=0.01)
    assert answer["gpu"]["parts"]["weights"] / GIB == pytest.approx(weights, rel=0.01)
    assert graphs is None or answer["gpu"]["parts"]["graphs"] / GIB == pytest.approx(graphs, abs=0.25)


def test_gpt_oss_is_not_said_to_fit_where_its_warm_up_ran_out_of_memory(willfit):
    line = "openai/gpt-oss-20b --max-model-len 8192"
    failed = serve(willfit, f"{line} --gpu-memory-utilization 0.95").json
    assert failed["verdict"] != "fits"
    assert failed["engine"]["kv_tokens"] == pytest.approx(1_277_184, rel=0.01)
    started = serve(willfit, f"{line} -tp 2", "--gpus 2xH100 --with vllm==0.19.0").json
    assert started["verdict"] == "fits"
    assert started["engine"]["kv_tokens"] == pytest.approx(2_591_776, rel=0.01)


def test_llama_s_vision_model_profiles_an_image_for_each_sequence_and_needs_v0(willfit, tmp_path):
    config = {"model_type": "mllama", "text_config": {}, "vision_config": {"image_size": 560}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    line = "./config.json --max-model-len 4096"
    options = "--gpus L40S --with vllm==0.7.3"
    assert serve(willfit, line, options).json["verdict"] == "oom"
    assert serve(willfit, f"{line} --max-num-seqs 16", options).json["verdict"] == "fits"
    assert serve(willfit, line).json["findings"][0]["code"] == "refused-setting"


def test_every_way_to_start_the_server_gives_one_answer(willfit, tmp_path):
    (tmp_path / "serve.yaml").write_text(f"model: {LLAMA}\nmax-model-len: 4096\ntensor-parallel-size: 2\napi-key: x\n")
    lines = [
        f"-- vllm serve {LLAMA} --max-model-len 4K -tp 2",
        f"-- python -m vllm.entrypoints.openai.api_server --model {LLAMA} --max_model_len=4096 -tp 2",
        "-- vllm serve --config serve.yaml",
        "serve.yaml",
    ]
    answers = [willfit(f"check --json --gpus 2xL4 --with vllm==0.19.0 {line}").json for line in lines]
    assert all(answer["gpu"] == answers[0]["gpu"] and answer["unmodelled"] == [] for answer in answers)
    assert answers[0]["job"]["ranks"] == 2
    assert list(answers[0]["versions"]) == ["vllm"]


def test_the_command_and_set_override_the_file_in_either_spelling(willfit, tmp_path):
    (tmp_path / "serve.yaml").write_text(f"model: {LLAMA}\nmax-model-len: 4096\n")
    line = "--config serve.yaml --max-model-len 2048"
    assert "2,048 tokens," in serve(willfit, line).json["job"]["summary"]
    assert "1,024 tokens," in serve(willfit, line, "--gpus H100 --set max-model-len=1024").json["job"]["summary"]


def test_a_bad_value_names_its_line(willfit, tmp_path):
    (tmp_path / "serve.yaml").write_text(f"model: {LLAMA}\ngpu-memory-utilization: 90\n")
    run = serve(willfit, "--config serve.yaml")
    assert run.status == 2
    assert run.json["error"]["where"] == "serve.yaml:2"
    assert "gpu-memory-utilization is a share" in run.json["error"]["message"]


def test_each_fix_that_the_report_names_fits(willfit):
    line = "check --gpus 2xRTX4090 --with vllm==0.19.0 -- vllm serve Qwen/Qwen3-8B"
    run = willfit(line)
    assert run.status == 1
    assert "[vllm-pool-too-small]" in run.out
    fix = " ".join(re.search(r"Fix: (.+?)\n\n", run.out, re.S)[1].split())
    flags = re.findall(r"--[a-z-]+(?: (?!or )[\w.]*\w)?", fix)
    assert "--tensor-parallel-size 2" in flags
    assert len(flags) > 2
    assert [flag for flag in flags if willfit(f"{line} {flag}").status != 0] == []


def test_the_report_says_what_the_pool_holds_and_its_table_adds_up(willfit):
    line = f"check --gpus H100 --with vllm==0.19.0 -- vllm serve {LLAMA} --max-model-len 32768"
    out, answer = willfit(line).out, willfit(line.replace("check", "check --json")).json
    assert f"holds {answer['engine']['kv_tokens']:,} tokens" in " ".join(out.split())
    column = [float(size) for size in re.findall(r"^  [A-Z][A-Za-z ]+? +(\d+\.\d)\b", out, re.M)]
    assert sum(column) == pytest.approx(float(re.search(r"about (\S+) GiB", out)[1]), abs=0.25)


def test_scaled_rotation_lengthens_the_context(willfit):
    assert "context of 65,536" in serve(willfit, "deepseek-ai/deepseek-coder-6.7b-instruct").json["job"]["summary"]
    yarn = {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}}
    line = "Qwen/Qwen2.5-7B-Instruct --max-model-len 131072"
    assert serve(willfit, line).json["findings"][0]["code"] == "refused-setting"
    scaled = serve(willfit, f"{line} --hf-overrides '{json.dumps(yarn)}'")
    assert (scaled.status, scaled.json["unmodelled"]) == (0, [])


def test_fewer_graphs_take_less(willfit):
    def graphs(flags):
        return serve(willfit, f"{LLAMA} {flags}").json["gpu"]["parts"]["graphs"]

    listed = graphs("""-cc '{"cudagraph_capture_sizes": [1, 2, 4]}'""")
    assert graphs("") > graphs("-cc.cudagraph_mode=PIECEWISE") > listed > graphs("-cc.cudagraph_mode=NONE") == 0


def test_a_window_lets_a_long_context_start(willfit):
    line, options = "google/gemma-3-27b-it --max-model-len 65536", "--gpus H100 --with vllm==0.19.0"
    assert serve(willfit, line, options).json["verdict"] == "fits"
    assert serve(willfit, f"{line} --disable-hybrid-kv-cache-manager", options).json["verdict"] == "oom"


def test_swap_space_counts_for_every_worker(willfit):
    answer = serve(willfit, f"{LLAMA} -tp 4 --swap-space 8", "--gpus 4xL4 --host-ram 24GiB --with vllm==0.7.3").json
    assert answer["limit"] == "host"
    assert answer["host"]["pinned_bytes"] == 32 * GIB
    assert ["swap_space"] in [finding["settings"] for finding in answer["findings"]]


def test_quantisation_must_be_the_checkpoint_s_own(willfit):
    finding = serve(willfit, f"{LLAMA} --quantization awq").json["findings"][0]
    assert finding["code"] == "refused-setting"
    assert "does not come quantised" in finding["message"]


def test_videos_take_from_the_pool_of_a_vision_model(willfit):
    def tokens(flags):
        return serve(willfit, f"Qwen/Qwen2.5-VL-7B-Instruct {flags}").json["engine"]["kv_tokens"]

    no_videos = tokens("""--limit-mm-per-prompt '{"video": 0}'""")
    assert tokens("") < no_videos == tokens("--limit-mm-per-prompt image=1,video=0") < tokens("--language-model-only")


def test_a_script_s_sampling_counts_in_the_verdict(willfit, tmp_path):
    def check(sampling):
        (tmp_path / "score.py").write_text(
            "from vllm import LLM, SamplingParams\n"
            f"llm = LLM({LLAMA!r}, max_model_len=8192)\n"
            f"llm.generate(['a'], SamplingParams({sampling}))\n"
        )
        return willfit("check score.py --json --gpus RTX4090 --with vllm==0.19.0").json

    plain, scoring = check("temperature=0"), check("prompt_logprobs=0")
    assert (plain["verdict"], plain["findings"]) == ("fits", [])
    assert (scoring["verdict"], scoring["gpu"]["failing_phase"]) == ("oom", "serve")
    assert "max_num_batched_tokens=" in scoring["findings"][0]["fix"]
