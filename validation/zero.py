"""Real DeepSpeed on two CPU ranks, against the tensors that the simulation holds at the same moments."""

import itertools
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from validation.compare import NO_WORKSPACE, TOLERANCE
from validation.simulation import OfflineSources
from validation.stacks import ROOT, Stack
from willfit import _core
from willfit.request import Request

RANKS = 2
MODEL = {
    "model_type": "llama",
    "vocab_size": 8000,
    "hidden_size": 256,
    "intermediate_size": 1024,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
# Each holds other parameters between passes: all that come soon again, or only the small ones.
REUSE = [{}, {"stage3_max_reuse_distance": 0, "stage3_max_live_parameters": 0, "sub_group_size": 0}]


def make_job(stage: int, lora_rank: int, extra: dict[str, int]) -> dict[str, Any]:
    zero = {"stage": stage, "reduce_bucket_size": 500_000, "stage3_param_persistence_threshold": 2560, **extra}
    deepspeed = {
        "train_micro_batch_size_per_gpu": 1,
        "bf16": {"enabled": True},
        "zero_allow_untested_optimizer": True,
        "zero_optimization": zero,
    }
    return {"config": MODEL, "deepspeed": deepspeed, "rows": 1, "tokens": 16, "lora_rank": lora_rank}


def jobs() -> list[dict[str, Any]]:
    stages = [(0, {}), (1, {}), (2, {}), *((3, extra) for extra in REUSE)]
    return [make_job(stage, rank, extra) for (stage, extra), rank in itertools.product(stages, (0, 32))]


def real_readings(stack: Stack, all_jobs: list[dict[str, Any]]) -> list[dict[str, int]]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jobs.json").write_text(json.dumps(all_jobs))
        launch = [str(stack.python), "-m", "torch.distributed.run", "--standalone", f"--nproc_per_node={RANKS}"]
        ran = subprocess.run(
            [*launch, "-m", "validation.real.zero_rank", str(Path(folder, "jobs.json"))],
            cwd=ROOT,
            env=os.environ
            | {"DS_ACCELERATOR": "cpu", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
            capture_output=True,
            text=True,
            check=False,
        )
        if ran.returncode:
            raise SystemExit(f"DeepSpeed stopped:\n{ran.stderr[-4000:]}")
        return list(json.loads(Path(folder, "readings.json").read_text()))


def simulated_readings(stack: Stack, job: dict[str, Any]) -> dict[str, int]:
    flags = f"--block_size {job['tokens']} --per_device_train_batch_size {job['rows']} --bf16 --dtype bfloat16"
    flags += " --attn_implementation eager --optim adamw_torch --use_cache false --zero3_init_flag false"
    if job["lora_rank"]:
        flags += f" --use_peft --lora_r {job['lora_rank']} --lora_target_modules all-linear --lora_dropout 0"
    request = Request(
        command=f"torchrun --nproc_per_node {RANKS} run_clm.py --model_name_or_path tiny {flags}".split(),
        changes=[("deepspeed", job["deepspeed"]), NO_WORKSPACE],
        versions=stack.requirements,
        gpus=f"{RANKS}x80GiB",
        use_environment=False,
    )
    return _core.marks(request, OfflineSources({"tiny": job["config"]}))


def run(stack: Stack) -> bool:
    all_jobs = jobs()
    errors: list[float] = []
    for job, real in zip(all_jobs, real_readings(stack, all_jobs), strict=True):
        simulated = simulated_readings(stack, job)
        ours = {moment: 100 * (simulated[moment] / size - 1) for moment, size in real.items()}
        errors += ours.values()
        zero = job["deepspeed"]["zero_optimization"]
        name = (
            f"ZeRO-{zero['stage']} {'LoRA' if job['lora_rank'] else 'full'}{', no reuse' * ('sub_group_size' in zero)}"
        )
        print(f"{name:<24}" + "  ".join(f"{moment} {real[moment]:,} B {error:+.2f}%" for moment, error in ours.items()))
    return max(map(abs, errors)) <= TOLERANCE
