"""torchtune's and torchtitan's own model code on small shapes, against willfit."""

import json
import subprocess
from typing import Any

from validation.simulation import OfflineSources, request_of
from validation.stacks import ROOT, Stack
from willfit import _core

TOLERANCE = 0.015
PHASES = ("forward", "backward", "optimizer")
SHAPES = {"vocab_size": 4096, "num_layers": 3, "num_heads": 4, "num_kv_heads": 2, "embed_dim": 256}
SHAPES |= {"intermediate_dim": 768, "max_seq_len": 1024}
CHECKPOINTS = {"enable_activation_checkpointing": True}
LORA = {"model.lora_attn_modules": "[q_proj,v_proj,output_proj]", "model.apply_lora_to_mlp": True}
LORA |= {"model.lora_rank": 8, "model.lora_alpha": 16}


def tune(builder: str, changes: dict[str, Any], loss: str = "modules.loss.CEWithChunkedOutputLoss") -> dict[str, Any]:
    return {
        "model._component_": f"torchtune.models.{builder}",
        **{f"model.{name}": size for name, size in SHAPES.items()},
        "loss._component_": f"torchtune.{loss}" if loss else "torch.nn.CrossEntropyLoss",
        "optimizer._component_": "torch.optim.AdamW",
        "batch_size": 2,
        "tokenizer.max_seq_len": 1024,
        "dtype": "bf16",
        **changes,
    }


def titan(model: str, mode: str, option: str = "2") -> dict[str, Any]:
    return {
        "model.name": model,
        "model.flavor": "debugmodel",
        "training.local_batch_size": 2,
        "training.seq_len": 1024,
        "training.dtype": "bfloat16",
        "training.mixed_precision_param": "float32",  # which turns autocast off
        "optimizer.implementation": "foreach",
        "activation_checkpoint.mode": mode,
        "activation_checkpoint.selective_ac_option": option,
    }


JOBS = {
    "torchtune, whole logits": tune("llama3.llama3", {}, ""),
    "torchtune, chunked loss": tune("llama3.llama3", {}),
    "torchtune, checkpointing": tune("llama3_1.llama3_1", CHECKPOINTS),
    "torchtune, step in backward": tune("llama3_2.llama3_2", {**CHECKPOINTS, "optimizer_in_bwd": True}),
    "torchtune, short rows": tune("llama3_1.llama3_1", {"optimizer_in_bwd": True, "tokenizer.max_seq_len": 32}),
    "torchtune, Qwen2": tune("qwen2.qwen2", {}),
    "torchtune, Gemma": tune("gemma.gemma", {"model.head_dim": 64}),
    "torchtune, Gemma 2": tune("gemma2.gemma2", {"model.head_dim": 64, **CHECKPOINTS}),
    "torchtune, LoRA": tune("llama3.lora_llama3", LORA),
    "torchtune, DoRA": tune("llama3.lora_llama3", {**LORA, "model.use_dora": True}),
    "torchtune, QLoRA": tune("llama3.lora_llama3", {**LORA, **CHECKPOINTS, "model.quantize_base": True}),
    "torchtune, DPO": tune("llama3.lora_llama3", {**LORA, **CHECKPOINTS}, "rlhf.loss.DPOLoss"),
    "torchtitan, no checkpointing": titan("llama3", "none"),
    "torchtitan, full checkpointing": titan("llama3", "full"),
    "torchtitan, every other layer": titan("llama3", "selective"),
    "torchtitan, by op": titan("llama3", "selective", "op"),
    "torchtitan, Qwen3 by op": titan("qwen3", "selective", "op"),
}


def simulated(settings: dict[str, Any], stack: Stack) -> dict[str, int]:
    """On the CPU, torch's RMSNorm is not fused, as on a card before 2.9. cuBLAS is given no workspace."""
    framework = "torchtune" if "model._component_" in settings else "torchtitan"
    words = ["--gpus", "A100-80GB", "--framework", framework, "--with", "torch==2.8.0"]
    words += ["--with", f"{framework}=={stack.pins[framework]}"]
    for key, value in {**settings, "env.CUBLAS_WORKSPACE_CONFIG": ":1:1"}.items():
        words += ["--set", f"{key}={value}"]
    phases: dict[str, int] = _core.check(request_of(words), OfflineSources())["gpu"]["requested_phases"]
    return phases


def run(stack: Stack) -> bool:
    """Prints each job's error in the peak, and in that of each phase."""
    command = [str(stack.python), "-m", "validation.real.recipes"]
    output = subprocess.check_output(command, input=json.dumps(list(JOBS.values())), text=True, cwd=ROOT)
    errors: list[float] = []
    for (name, settings), real in zip(JOBS.items(), json.loads(output), strict=True):
        ours = simulated(settings, stack)
        errors.append(max(ours.values()) / max(real.values()) - 1)
        phases = ", ".join(f"{phase} {ours[phase] / real[phase] - 1:+.1%}" for phase in PHASES)
        print(f"{name:32} {max(real.values()):>11,} {errors[-1]:+.1%}  ({phases})")
    return all(abs(error) <= TOLERANCE for error in errors)
