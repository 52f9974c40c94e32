"""Runs Megatron's real data sets under real DataLoader workers, and reads what the process tree takes."""

import json
import os
import select
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from validation import process_tree
from validation.stacks import ROOT, Stack

Row = dict[str, Any]

POLL_SECONDS = 0.02
WORKERS = (1, 2, 4)
# Indices of about 500 MB. The first file is read for two epochs, and the second for less than one.
LARGE = {
    "documents": 2_000_000,
    "mean_tokens": 400,
    "weights": [0.75, 0.25],
    "samples": 10_000_000,
    "sequence_length": 128,
    "batch_size": 2,
    "masks": False,
}
# Next to no indices, and batches that are nearly all attention mask.
MASKS = LARGE | {"documents": 10_000, "samples": 1000, "sequence_length": 4096, "masks": True}


def jobs() -> list[Row]:
    """The first job on a corpus builds the cache that the others find."""
    large = [LARGE | {"start": start, "workers": count} for start in ("fork", "spawn") for count in WORKERS]
    return [
        LARGE | {"start": "fork", "workers": 0, "builds": True},
        *large,
        MASKS | {"start": "fork", "workers": 2, "builds": True},
        MASKS | {"start": "fork", "workers": 0, "masks": False, "builds": True},  # the interpreter alone
    ]


def install_megatron(stack: Stack, version: str) -> Path:
    """Beside the stack and not in it, so that one torch serves every release."""
    folder = stack.folder.parent / f"megatron-core-{version}"
    if not folder.exists():
        pip = [str(stack.python), "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(folder)]
        # Old releases import pkg_resources.packaging.
        subprocess.run([*pip, f"megatron-core=={version}", "setuptools==69.5.1"], check=True)
    return folder


def watch(rank: "subprocess.Popen[bytes]") -> Row | None:
    """Nothing if the rank stopped before it was ready."""
    assert rank.stdout
    peak = 0
    while not select.select([rank.stdout], [], [], POLL_SECONDS)[0]:
        peak = max(peak, process_tree.read(rank.pid).total)
    if not rank.stdout.readline():
        return None
    settled = process_tree.read(rank.pid)
    return {"settled_bytes": settled.total, "peak_bytes": max(peak, settled.total), "shm_bytes": settled.shm}


def measure_one(python: Path, megatron: Path, job: Row, folder: Path) -> Row:
    prefixes = [str(folder / f"{job['documents']}-{name}") for name in "ab"]
    (folder / "job.json").write_text(json.dumps(job | {"prefixes": prefixes}))
    with (
        (folder / "errors.txt").open("w") as errors,
        subprocess.Popen(
            [python, "-m", "validation.real.loader_rank", folder / "job.json"],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": str(megatron), "OMP_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        ) as rank,
    ):
        readings = watch(rank)
    if not readings:
        raise SystemExit(f"the rank stopped:\n{(folder / 'errors.txt').read_text()[-4000:]}")
    cached = sum(path.stat().st_size for prefix in prefixes for path in Path(prefix).rglob("*-train-*.npy"))
    tokens = [Path(prefix + ".bin").stat().st_size // 2 for prefix in prefixes]
    return job | {"tokens": tokens, "cached_bytes": cached} | readings


def measure(stack: Stack, version: str) -> list[Row]:
    if sys.platform != "linux":
        raise SystemExit("this measurement reads Linux's /proc")
    megatron = install_megatron(stack, version)
    versions = {"megatron-core": version, "torch": stack.pins["torch"]}
    # Not in /tmp, which may be RAM.
    with tempfile.TemporaryDirectory(dir=stack.folder.parent) as folder:
        return [versions | measure_one(stack.python, megatron, job, Path(folder)) for job in jobs()]
