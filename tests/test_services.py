import shlex

import pytest

from willfit.errors import BadInputError, NotModelledError

GGUF = "Qwen3-8B-Q4_K_M.gguf"
COMPOSE = f"""
    services:
      web:
        image: nginx
      llm:
        image: vllm/vllm-openai:v0.10.2
        shm_size: 2gb
        env_file: llm.env
        command: >
          --model ${{MODEL}}
          --max-model-len ${{LENGTH:-4096}}
          --tensor-parallel-size 2
        deploy:
          resources:
            limits: {{memory: 48G}}
            reservations:
              devices: [{{driver: nvidia, device_ids: ["0", "3"], capabilities: [gpu]}}]
      small:
        image: ghcr.io/ggml-org/llama.cpp:server-cuda-b6441
        gpus: all
        volumes: ["./weights:/models:ro"]
        environment:
          - LLAMA_ARG_CTX_SIZE=8192
        command: [-m, /models/{GGUF}]
"""
FILES = {"app/compose.yaml": COMPOSE, "app/.env": "# which\nMODEL='Qwen/Qwen3-0.6B'\n", "app/llm.env": "VLLM_USE_V1=1"}
UNIT = """
    [Unit]
    Description=Ollama
    [Service]
    ExecStart=/usr/local/bin/ollama serve
    Environment="OLLAMA_CONTEXT_LENGTH=2048" \\
      OLLAMA_NUM_PARALLEL=2
    # Environment=OLLAMA_NUM_PARALLEL=8
"""


def test_a_compose_service_gives_its_command_its_version_and_its_machine(check_files):
    answer = check_files("app/compose.yaml --gpus L4", FILES)
    assert (answer["model"]["name"], answer["job"]["ranks"]) == ("Qwen/Qwen3-0.6B", 2)
    assert (answer["settings"]["max_model_len"], answer["settings"]["env.VLLM_USE_V1"]) == ("4096", "1")
    assert answer["versions"]["vllm"]["version"] == "0.10.2"
    assert (answer["host"]["capacity_bytes"], answer["shm"]["capacity_bytes"]) == (48 * 2**30, 2 * 2**30)
    assert any("For small, use --service" in each for each in answer["assumptions"])
    assert check_files("app/compose.yaml --gpus L4 --set env.LENGTH=512")["settings"]["max_model_len"] == "512"


def test_another_service_is_chosen_by_name(check_files):
    answer = check_files("app/compose.yaml --gpus L4 --service small", FILES)
    assert (answer["engine"]["kv_tokens"], answer["versions"]["llama.cpp"]["version"]) == (8192, "b6441")
    assert answer["settings"]["m"] == f"app/weights/{GGUF}"
    with pytest.raises(BadInputError, match="only web, llm, small"):
        check_files("app/compose.yaml --gpus L4 --service smal")


def test_a_broken_command_has_its_line(check_files):
    with pytest.raises(BadInputError, match="is not closed") as error:
        check_files("c.yaml --gpus L4", {"c.yaml": "services:\n  a:\n    image: x\n    command: vllm serve 'x\n"})
    assert error.value.where == "c.yaml:4"


def test_ollamas_model_comes_from_a_client(check_files):
    compose = """
        services:
          ollama:
            image: ollama/ollama:0.12.0
            environment: {OLLAMA_CONTEXT_LENGTH: 16384}
          setup:
            image: ollama/ollama
            entrypoint: [sh, -c, "sleep 3; ollama pull qwen3:4b"]
    """
    pulled = check_files("c.yaml --gpus L4", {"c.yaml": compose})
    assert (pulled["model"]["name"], pulled["engine"]["kv_tokens"]) == ("Qwen/Qwen3-4B in Q4_K_M", 16384)
    typed = check_files("c.yaml --gpus L4 -- ollama run qwen3:8b")
    assert (typed["model"]["name"], typed["engine"]["kv_tokens"]) == ("Qwen/Qwen3-8B in Q4_K_M", 16384)
    assert not any("they do nothing" in each for each in typed["assumptions"])


def test_a_unit_and_its_override_set_ollamas_variables(check_files):
    files = {
        "ollama.service": UNIT,
        "override.conf": "[Service]\r\nEnvironment=OLLAMA_CONTEXT_LENGTH=8192 # more\rMemoryMax=\r\n",
    }
    files["Modelfile"] = "FROM qwen3:8b\n"
    for given, tokens in {"ollama.service": 4096, "override.conf": 8192, "ollama.service override.conf": 16384}.items():
        assert check_files(f"{given} Modelfile --gpus L4", files)["engine"]["kv_tokens"] == tokens
    with pytest.raises(BadInputError, match=r"Put \[Service\] before it"):
        check_files("override.conf --gpus L4", {"override.conf": "Environment=OLLAMA_NUM_PARALLEL=2"})


def test_a_unit_may_start_any_server(check_files):
    unit = (
        f"[Service]\nEnvironment=SIZE=1024\nMemoryMax=16G\nExecStart=/opt/llama-server -m {GGUF} \\\n  -c ${{SIZE}}\n"
    )
    answer = check_files("llm.service --gpus L4", {"llm.service": unit})
    assert (answer["engine"]["kv_tokens"], answer["host"]["capacity_bytes"]) == (1024, 16 * 2**30)


LM_EVAL = "--with vllm==0.10.2 -- lm_eval --model vllm --batch_size auto --model_args pretrained=Qwen/Qwen3-0.6B"


def test_lm_eval_scores_prompts_unless_its_tasks_generate(check_files):
    scoring, generating = (
        check_files(f"--gpus L4 {LM_EVAL},max_length=4096,gpu_memory_utilization=0.5 --tasks {tasks}")
        for tasks in ("hellaswag,gsm8k", "gsm8k,ifeval")
    )
    assert (scoring["job"]["framework"], scoring["unmodelled"]) == ("vllm", [])
    logits = 4096 * 151936 * 4
    assert scoring["gpu"]["peak_total_bytes"] > generating["gpu"]["peak_total_bytes"] + logits
    with pytest.raises(NotModelledError, match="only --model vllm"):
        check_files("--gpus L4 -- python -m lm_eval --model hf --model_args pretrained=gpt2")


def test_a_plan_for_lm_eval_changes_its_model_args(willfit):
    plan = willfit(f"plan --json --gpus RTX3060 --no-environment {LM_EVAL},max_length=8192 --tasks mmlu").json["plans"][
        0
    ]
    words = shlex.split(plan["command"])
    assert words[words.index("--model_args") + 1].count("=") > 2
    assert (
        willfit("check --json --gpus RTX3060 --no-environment --with vllm==0.10.2 --", *words).json["verdict"] == "fits"
    )
