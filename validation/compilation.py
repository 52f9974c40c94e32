"""What a compiled model keeps for backward, in willfit and by torch's own partitioner."""

import json
import subprocess
from collections.abc import Mapping
from typing import Any

from validation.compare import MIB, NO_WORKSPACE, only_in
from validation.model_types import Usual, config_of
from validation.random_jobs import RandomJob, as_words
from validation.simulation import OfflineSources, request_of
from validation.stacks import ROOT, Stack
from willfit import _core

TOLERANCE = 5.0  # percent
USUAL = {
    "model_name_or_path": "random",
    "dtype": "bfloat16",
    "bf16": True,
    "block_size": 512,
    "per_device_train_batch_size": 2,
    "gradient_checkpointing": False,
}
LORA = {"use_peft": True, "lora_target_modules": "all-linear", "lora_dropout": 0}
CHECKPOINTS = {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": False}}


def job(model_type: str, *flags: Mapping[str, object]) -> RandomJob:
    merged = {name: value for more in (USUAL, *flags) for name, value in more.items()}
    return RandomJob(config_of(model_type, Usual()) | {"num_hidden_layers": 2}, as_words(merged))


def jobs(is_thorough: bool) -> dict[str, RandomJob]:
    quick = {
        "llama": job("llama"),
        "qwen3, LoRA": job("qwen3", LORA),
        "gemma2, checkpoints": job("gemma2", CHECKPOINTS),
    }
    further = {
        "gpt2, fp32 weights": job("gpt2", {"dtype": "float32"}),
        "llama, fp32 weights": job("llama", {"dtype": "float32"}),
        "llama, LoRA with dropout": job("llama", LORA, {"lora_dropout": 0.05}),
        "llama, LoRA, checkpoints": job("llama", LORA, CHECKPOINTS),
        "gemma2": job("gemma2"),
    }
    return quick | further if is_thorough else quick


def simulated(one: RandomJob, stack: Stack) -> tuple[list[list[Any]], int]:
    """The tensors that the first forward pass leaves to backward, and the zeros that backward starts with."""
    command = ["python", "run_clm.py", *one.command, "--torch_compile", "--use_cache", "false"]
    request = request_of(["--gpus", "4096GiB", "--", *command])
    request = request._replace(versions=stack.requirements, changes=[NO_WORKSPACE])
    tensors = _core.trace(request, OfflineSources({"random": one.config}))
    end = next(index for index, tensor in enumerate(tensors) if tensor[4] == "backward")
    kept = [tensor for tensor in tensors[:end] if tensor[4] == "forward" and tensor[5] > end]
    zeros = next(tensor[3] for tensor in tensors[end:] if "zeros" in tensor[0])
    return [tensor for tensor in kept if tensor[2] != "int64"], zeros


def known_excess(one: RandomJob, kept: list[list[Any]]) -> int:
    """What torch recomputes once in a model, and willfit keeps."""
    masks = sum(tensor[3] for tensor in kept if tensor[0].endswith("mask"))
    if one.command[one.command.index("--gradient_checkpointing") + 1].lower() == "true":
        return int(masks + next(tensor[3] for tensor in kept if tensor[0].endswith("embedding")))  # a layer's result
    if one.config["model_type"] == "gemma2":
        return int(masks + max(tensor[3] for tensor in kept))  # the first layer's capped scores
    return 0


def run(stack: Stack, is_thorough: bool, lists_tensors: bool) -> bool:
    chosen = jobs(is_thorough)
    lines = "".join(json.dumps({"config": one.config, "flags": one.command}) + "\n" for one in chosen.values())
    worker = [str(stack.python), "-m", "validation.real.partition"]
    output = subprocess.run(worker, cwd=ROOT, input=lines, text=True, stdout=subprocess.PIPE, check=True).stdout
    print(f"{'saved for backward, MiB':<28}{'willfit':>10}{'torch':>10}{'error':>9}")
    agrees = True
    for (name, one), line in zip(chosen.items(), output.splitlines(), strict=True):
        real = json.loads(line)
        kept, zeros = simulated(one, stack)
        ours, theirs = (sum(tensor[3] for tensor in side) for side in (kept, real["saved"]))
        error = 100 * (ours / theirs - 1)
        is_close = abs(ours - known_excess(one, kept) - theirs) <= TOLERANCE / 100 * theirs
        is_close &= abs(zeros / real["tangents"] - 1) < 1e-3
        note = ("  as docs/compile.md explains" if known_excess(one, kept) else "") if is_close else "  <-"
        print(f"{name:<28}{ours / MIB:>10.2f}{theirs / MIB:>10.2f}{error:>+8.2f}%{note}")
        if lists_tensors:
            print("Only in willfit", *only_in(kept, real["saved"]), sep="\n")
            print("Only in torch", *only_in(real["saved"], kept), sep="\n")
        agrees &= is_close
    return agrees
