"""python -m validation.input_scale: the time and memory of reading each kind of input, at ten times its size."""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from validation.log_speed import measure

CONFIG = "model_name_or_path: gpt2\n"
SCRIPT = "from trl import SFTTrainer\nSFTTrainer('gpt2').train()\n"
LAUNCH = "trl sft --model_name_or_path gpt2\n"
ROUNDS = 3


def lines(form: str, count: int) -> str:
    return "".join(form.format(n=n) for n in range(count))


def notebook(cells: int) -> str:
    sources = [*(lines(f"a{cell}_{{n}} = {{n}}\n", 10) for cell in range(cells)), SCRIPT]
    return json.dumps({"cells": [{"cell_type": "code", "source": source} for source in sources]})


# Each with a size at the top of what is usual.
INPUTS: dict[str, tuple[int, str, Callable[[int], str]]] = {
    "job.yaml": (200, "keys", lambda size: CONFIG + lines("key_{n}: {n}\n", size)),
    "job.py": (1000, "lines", lambda size: lines("name_{n} = str({n} + 1)\n", size) + SCRIPT),
    "job.sh": (200, "lines", lambda size: lines('NAME_{n}="a/$((1 + {n}))"\n', size) + LAUNCH),
    "job.ipynb": (50, "cells", notebook),
}


def main() -> int:
    holds = True
    with tempfile.TemporaryDirectory() as folder:
        for name, (usual, unit, make) in INPUTS.items():
            path, costs = Path(folder, name), []
            for size in (usual, 10 * usual):
                path.write_text(make(size))
                command = [sys.executable, "-m", "willfit", "check", str(path), "--gpus", "L4", "--json"]
                costs.append(min(measure(command) for _ in range(ROUNDS)))
            time, memory = costs[1][0] / costs[0][0], costs[1][1] / costs[0][1]
            print(f"{name:<10} {usual:,} to {10 * usual:,} {unit}: {time:.1f} times the time, {memory:.1f} the memory")
            holds &= '"verdict"' in costs[1][2] and max(time, memory) <= 10
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
