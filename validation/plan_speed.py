"""Times a whole `willfit plan` against a whole `willfit check --json` of the same job.

python -m validation.plan_speed [CASE_FOLDER...]
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROUNDS = 3
MOST_CHECKS = 10
ALWAYS_ENOUGH_SECONDS = 2
EXAMPLE = ["examples/qlora.yaml", "--gpus", "1xRTX3080Ti", "--with", "trl==0.23.1"]
PLANS_OWN_OPTIONS = ("--vary", "--keep")


class Seconds(NamedTuple):
    wall: float
    processor: float


def timed(command: str, words: list[str], folder: Path) -> Seconds:
    before, start = os.times(), time.perf_counter()
    line = [sys.executable, "-m", "willfit", command, "--json", "--no-environment", *words]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode > 1:
        sys.exit(f"{folder}: {done.stdout}")
    after = os.times()
    used = after.children_user + after.children_system - before.children_user - before.children_system
    return Seconds(time.perf_counter() - start, used)


def median(times: list[Seconds]) -> Seconds:
    return Seconds(*map(statistics.median, zip(*times, strict=True)))


def compare(name: str, words: list[str], folder: Path) -> bool:
    pairs = zip(["", *words], words, strict=False)
    for_check = [word for before, word in pairs if word not in PLANS_OWN_OPTIONS and before not in PLANS_OWN_OPTIONS]
    rounds = [(timed("check", for_check, folder), timed("plan", words, folder)) for _ in range(ROUNDS)]
    check, plan = (median(list(times)) for times in zip(*rounds, strict=True))
    holds = plan.wall <= max(MOST_CHECKS * check.wall, ALWAYS_ENOUGH_SECONDS)
    figures = f"{check.wall:7.2f}{plan.wall:7.2f}{plan.wall / check.wall:7.1f}{plan.processor:11.2f}"
    print(f"{name:<32}{figures}{plan.processor / check.processor:7.1f}{'' if holds else '  too slow'}", flush=True)
    return holds


def main(folders: list[Path]) -> int:
    jobs = [("examples/qlora.yaml", EXAMPLE, Path())]
    for folder in folders:
        command, *words = json.loads((folder / "case.json").read_text())["args"]
        if command in ("check", "plan"):
            jobs.append((folder.name, words, folder))
    print(f"{'seconds':<32}  check   plan  ratio  processor  ratio")
    misses = [name for name, words, folder in jobs if not compare(name, words, folder)]
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
