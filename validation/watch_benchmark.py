"""The share of a core that `willfit watch` takes beside 8 ranks and their workers, 70 processes in all."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROCESSES = 70
RANKS = 8
SETTLING_SECONDS = 10
MEASURED_SECONDS = 60

# Each rank has 256 MiB that its forked workers share. Every process changes its size each second.
JOB = f"""
import mmap, os, select
workers = {PROCESSES - 1 - RANKS}
for rank in range({RANKS}):
    if not os.fork():
        data = b"x" * 2**28
        for _ in range(rank, workers, {RANKS}):
            if not os.fork():
                break
        break
os.write(1, b".")
size = 0
while not select.select([0], [], [], 1)[0]:
    size = (size + 1) % 3
    batch = mmap.mmap(-1, size + 1 << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
"""


def processor_seconds(pid: int) -> float:
    """Of all its threads, and of the helpers that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder, "run.rec")
        command = [
            sys.executable,
            "-m",
            "willfit",
            "watch",
            "--record",
            str(recording),
            "--",
            sys.executable,
            "-c",
            JOB,
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, **pipes) as watcher:  # type: ignore[call-overload]
            if len(watcher.stdout.read(PROCESSES)) != PROCESSES:
                sys.exit("the job did not start")
            time.sleep(SETTLING_SECONDS)
            began, before, size = time.monotonic(), processor_seconds(watcher.pid), recording.stat().st_size
            time.sleep(MEASURED_SECONDS)
            seconds = time.monotonic() - began
            share = (processor_seconds(watcher.pid) - before) / seconds
            written = recording.read_bytes()[size:]
    print(f"watch, {PROCESSES} processes: {share:.2%} of a core, after {before:.1f} s of it to start")
    samples, walks = written.count(b'"resident"'), written.count(b'"shares"')
    print(f"in {seconds:.0f} s: {samples} samples, {walks} walks of the page tables, {len(written) / 1024:.0f} KiB")


if __name__ == "__main__":
    main()
