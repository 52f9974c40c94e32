"""Runs one job in processes of its own, and watches the card from outside."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from validation.measure.jobs import ROOT, Job, config_of, shrunk

MIB = 2**20
REHEARSED_TOKENS = 320  # room for an image
# DeepSpeed wants a process group, also on one card.
ONE_RANK = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29533"}


class JobError(Exception):
    """The job stopped for a reason other than memory."""


@contextlib.contextmanager
def polling_nvidia_smi(readings: list[int]) -> Iterator[None]:
    """Fills `readings` with the bytes in use, the first from before the block."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=100"]
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0] or "0"
    with subprocess.Popen([*query, f"--id={card}"], stdout=subprocess.PIPE, text=True) as poller:
        assert poller.stdout
        try:
            lines = [poller.stdout.readline()]
            yield
        finally:
            poller.terminate()
        lines += poller.stdout.readlines()
    readings += [int(line) * MIB for line in lines if line.strip().isdigit()]


class Runner:
    def __init__(self, work: Path, device: str, deadline: float) -> None:
        self.work = work.resolve()
        self.device = device
        self.deadline = deadline
        self.prepared: set[str] = set()

    def call(self, module: str, task: dict[str, Any], folder: Path, variables: dict[str, str]) -> None:
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        # Allocator options of the shell would change the figures, and the row would not say so.
        inherited = {name: value for name, value in os.environ.items() if not name.endswith("_ALLOC_CONF")}
        offline = {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(self.work / "datasets")}
        one_card = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
        done = subprocess.run(
            [sys.executable, "-m", module],
            input=json.dumps(task | {"device": self.device}),
            cwd=folder,
            env=inherited | offline | one_card | variables,
            capture_output=True,
            text=True,
            timeout=self.deadline - time.monotonic(),
            check=False,
        )
        if done.returncode != 0:
            raise JobError("\n".join(done.stderr.splitlines()[-40:]) or f"exit status {done.returncode}")

    def prepare(self, job: Job, folder: Path, model: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in (job.files or {}).items():
            (folder / name).write_text(text)
        config = config_of(job.model) if self.device == "cuda" else shrunk(config_of(job.model))
        task = {"config": config, "model_folder": str(model), "data": job.data, "data_folder": str(folder / "data")}
        self.call("validation.real.checkpoint", task, folder, {})
        self.prepared.add(job.name)

    def run(self, job: Job, limit: int | None = None, snapshot: Path | None = None) -> dict[str, Any]:
        """`limit` caps the bytes that the allocator may reserve. Past the deadline this raises TimeoutExpired."""
        folder, model = self.work / self.device / job.name, self.work / self.device / "models" / job.model
        if job.name not in self.prepared:
            self.prepare(job, folder, model)
        command = [
            *job.words,
            "--model_name_or_path",
            str(model),
            *(["--dataset_name", str(folder / "data")] if job.data else []),
        ]
        if self.device == "cpu":
            command += ["--use_cpu", "true", "--max_steps", "1"]
            command += [
                word for cap in {"--block_size", "--max_length"} & set(command) for word in (cap, str(REHEARSED_TOKENS))
            ]
        result = folder / "result.json"
        task = {
            "command": command,
            "limit": limit,
            "snapshot": snapshot and str(snapshot.resolve()),
            "result": str(result),
        }
        readings: list[int] = []
        with polling_nvidia_smi(readings):
            self.call("validation.real.metered", task, folder, ONE_RANK if "--deepspeed" in command else {})
        counted = dict(json.loads(result.read_text()), total=max(readings) - readings[0] if readings else None)
        self.check_length(job, counted)
        return counted

    def check_length(self, job: Job, counted: dict[str, Any]) -> None:
        """A tokenizer that fails quietly would give a row for a much smaller job than it names."""
        if job.data and counted["outcome"] == "ran":
            expected = job.data["tokens"] if self.device == "cuda" else min(job.data["tokens"], REHEARSED_TOKENS)
            if counted["longest_row"] < expected:
                raise JobError(f"its longest row had {counted['longest_row']} tokens, not {expected}")
