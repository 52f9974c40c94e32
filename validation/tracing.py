"""Asks a stack's tracer about jobs."""

import json
import os
import subprocess
import tempfile
from typing import Any, NamedTuple

from validation.stacks import ROOT, Stack


class TraceJob(NamedTuple):
    command: list[str]
    config: dict[str, Any]  # the model's config.json
    engine: str = "cuda"  # or "hollow-cpu" and "real-cpu", which keep the CPU's kernels and so can be compared
    with_tensors: bool = False
    tokens: int | None = None  # of a prompt
    image_side: int = 0


class Traced(NamedTuple):
    phases: dict[str, int]  # the highest requested bytes, without cuBLAS workspaces
    guessed: dict[str, int]  # places that read a value which was never computed
    tensors: list[list[Any]]


class TraceError(Exception):
    """The real framework, or the tracer, stopped."""


class Tracer:
    """One worker process, kept for many jobs, since importing the stack takes longer than a trace."""

    def __init__(self, stack: Stack) -> None:
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        quiet = {
            "HF_HUB_OFFLINE": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "TOKENIZERS_PARALLELISM": "false",
            "OMP_NUM_THREADS": "1",
        }
        self.worker = subprocess.Popen(
            [stack.python, "-m", "validation.real.worker"],
            cwd=ROOT,
            env=os.environ | quiet,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
        )

    def __enter__(self) -> "Tracer":
        return self

    def __exit__(self, *error: object) -> None:
        self.worker.kill()
        self.worker.communicate()
        self.log.close()

    def trace(self, job: TraceJob) -> Traced:
        assert self.worker.stdin and self.worker.stdout
        print(json.dumps(job._asdict()), file=self.worker.stdin, flush=True)
        result = json.loads(self.worker.stdout.readline() or '{"crashed": true}')
        if "crashed" in result:
            self.log.seek(0)
            raise TraceError(f"{self.log.read()[-8000:]}\nthe tracer crashed, perhaps on reading a hollow tensor")
        if "error" in result:
            raise TraceError(result["error"])
        return Traced(result["phases"], result.get("guessed", {}), result.get("tensors", []))
