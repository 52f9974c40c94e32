"""What real quantised checkpoints and low-bit optimizers hold on the CPU, against the simulation's parts."""

import json
import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

from validation.compare import TOLERANCE
from validation.simulation import OfflineSources, request_of
from validation.stacks import ROOT, Stack
from willfit import _core

# They lie beside the stack, where they cannot change its traces.
PACKAGES = ["compressed-tensors==0.21.0", "loguru==0.8.0", "torchao==0.18.0"]
MODEL = {
    "model_type": "qwen2",
    "vocab_size": 512,
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
LEFT_ALONE = ["lm_head", "model.layers.1.mlp"]
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "bitsandbytes": ("bitsandbytes", {}),
    "bitsandbytes, with a layer left": (
        "bitsandbytes",
        {"bnb_4bit_use_double_quant": True, "llm_int8_skip_modules": LEFT_ALONE},
    ),
    "FP8, with a layer left": ("fp8", {"modules_to_not_convert": LEFT_ALONE}),
    "compressed-tensors W4A16": ("compressed-tensors", {"preset": "W4A16", "ignore": ["lm_head", "re:.*down_proj"]}),
    "compressed-tensors FP8": ("compressed-tensors", {"preset": "FP8_DYNAMIC", "ignore": ["lm_head"]}),
    "compressed-tensors NVFP4": ("compressed-tensors", {"preset": "NVFP4A16", "ignore": ["lm_head"]}),
    "torchao 8-bit": ("adamw_torch_8bit", {}),
    "torchao 4-bit": ("adamw_torch_4bit", {}),
}


def install_packages(stack: Stack) -> Path:
    folder = ROOT / "build" / "stored" / "+".join(PACKAGES)
    if not folder.exists():
        pip = [str(stack.python), "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "--target", str(folder), *PACKAGES], check=True)
    return folder


def real_readings(stack: Stack) -> list[dict[str, Any]]:
    ran = subprocess.run(
        [stack.python, "-m", "validation.real.weigh"],
        cwd=ROOT,
        input=json.dumps({"model": MODEL, "cases": list(CASES.values())}),
        env=os.environ
        | {"PYTHONPATH": str(install_packages(stack)), "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    if ran.returncode:
        raise SystemExit(f"the stack stopped:\n{ran.stderr[-4000:]}")
    return list(json.loads(ran.stdout.splitlines()[-1]))


def simulated_bytes(stack: Stack, method: str, config: dict[str, Any]) -> int:
    trains = method.startswith("adamw")
    job = f"-- python run_clm.py --block_size 64 --optim {method}" if trains else "--framework transformers -- generate"
    words = shlex.split(f"--gpus H100 {job} --model_name_or_path tiny --dtype bfloat16")
    answer = _core.check(request_of(words)._replace(versions=stack.requirements), OfflineSources({"tiny": config}))
    return int(answer["gpu"]["parts"]["optimizer" if trains else "weights"])


def run(stack: Stack) -> bool:
    errors: list[float] = []
    for (name, (method, _)), real in zip(CASES.items(), real_readings(stack), strict=True):
        errors.append(100 * (simulated_bytes(stack, method, real["config"]) / real["bytes"] - 1))
        print(f"{name:<34}{real['bytes']:>12,} B {errors[-1]:+.2f}%")
    return max(map(abs, errors)) <= TOLERANCE
