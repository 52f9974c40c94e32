"""Runs `willfit watch` on small real jobs."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from willfit.inputs.remains import read_remains

MIB, GIB = 2**20, 2**30
STAND_INS = Path(__file__).parent / "stand_ins"
SCHEDULERS = ("SLURM", "KUBERNETES_", "MASTER_", "RANK", "LOCAL_RANK", "WORLD_SIZE", "CUDA_", "PYTORCH_", "WILLFIT_")

# Put before a job's code. A job that waits for its samples needs no sleep that a busy machine could outlast.
PRELUDE = """
import os, signal, sys, time
MIB, GIB = 2**20, 2**30

def wait_for(word, count):
    seen = lambda: open("a.rec").read().count(word)
    start, deadline = seen(), time.time() + 60
    while seen() < start + count and time.time() < deadline:
        time.sleep(0.02)

def sampled():
    wait_for('"type":"sample"', 3)
"""


def start(folder, *words, options=("--record", "a.rec", "--interval", "0.05"), variables=None, **how):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(SCHEDULERS)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [sys.executable, "-m", "willfit", "watch", *options, "--", *words],
        cwd=folder,
        env=inherited | {"COLUMNS": "120"} | (variables or {}),
        text=True,
        **(pipes | how),
    )


def watch(folder, *words, stdin="", **how):
    process = start(folder, *words, **how)
    out, err = process.communicate(stdin, timeout=300)
    assert "a fault in willfit" not in err
    return subprocess.CompletedProcess(words, process.returncode, out, err)


def script(folder, code, python=sys.executable):
    (folder / "job.py").write_text(PRELUDE + textwrap.dedent(code))
    return python, "job.py"


def summary(path):
    (node,) = read_remains([str(path)])[0].recordings
    return node.summary()


def wait_until(condition):
    deadline = time.time() + 60
    while not condition():
        assert time.time() < deadline
        time.sleep(0.02)


def write_recording(path, workers=0, samples=5, end=None, **header):
    """A rank of 1 GiB, with spawned workers of 256 MiB each."""
    first = {"willfit_recording": 1, "node": "n0", "command": ["python", "t.py", "--workers", str(workers)]} | header
    began, rank = first.setdefault("time", 1000), 10 + 100 * first.get("task", 0)
    records = [first, {"type": "process", "pid": rank, "parent": 1, "name": "python", "rank": first.get("task", 0)}]
    pids = range(rank + 1, rank + 1 + workers)
    records += [{"type": "process", "pid": pid, "parent": rank, "name": "pt_data_worker"} for pid in pids]
    rows = [[rank, GIB, 0, 0, 0], *([pid, 256 * MIB, 0, 0, 0] for pid in pids)]
    ram = {"capacity_bytes": 16 * GIB, "free_bytes": 8 * GIB, "limited_by": "cgroup"}
    records += [{"type": "sample", "time": began + i, "resident": rows, "ram": ram} for i in range(samples)]
    records.append({"type": "end", "time": began + samples, "status": 0} | (end or {}))
    path.write_text("".join(json.dumps({**record, "time": record.get("time", began)}) + "\n" for record in records))
    return path
