"""Real answers against `willfit schema`."""

import json

import jsonschema
import pytest

from watched import write_recording

JOB = "--no-environment --gpus L4 -- trl sft --model_name_or_path gpt2"
MEGATRON = "--num-layers 4 --hidden-size 256 --num-attention-heads 4 --seq-length 64 --micro-batch-size 1 --mock-data"
ANSWERS = {
    "training": ("check", f"check --host-ram 1GiB {JOB} --dataloader_num_workers 2 --max_lenght 1"),
    "vLLM": ("check", "check --gpus L4 -- vllm serve Qwen/Qwen3-0.6B"),
    "llama.cpp": ("check", "check --gpus L4 --model Qwen3-0.6B-Q8_0.gguf"),
    "stages": (
        "check",
        "check --gpus 2xH100 -- torchrun --nproc_per_node 2 pretrain_gpt.py --pipeline-model-parallel-size 2 "
        f"--vocab-size 1024 {MEGATRON}",
    ),
    "plan": ("plan", f"plan {JOB} --per_device_train_batch_size 64"),
    "why": ("why", "why train.log --model gpt2"),
    "why with a recording": ("why", "why a.rec"),
    "diff": ("diff", "diff a.rec b.rec"),
    "explain": ("explain", "explain"),
    "error": ("error", "check absent.yaml"),
}


@pytest.mark.parametrize("case", ANSWERS)
def test_an_answer_has_exactly_the_keys_and_types_of_its_schema(willfit, tmp_path, case):
    (tmp_path / "train.log").write_text("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.54 GiB.\n")
    write_recording(tmp_path / "a.rec", 2, end={"status": 137, "signal": "SIGKILL"})
    write_recording(tmp_path / "b.rec", 4)
    name, line = ANSWERS[case]
    schema = json.loads(willfit(f"schema {name}").out)
    for definition in schema["$defs"].values():
        definition["additionalProperties"] = False  # so that a key which results.py lacks is seen
    command, _, rest = line.partition(" ")
    jsonschema.validate(willfit(f"{command} --json {rest}").json, schema)
