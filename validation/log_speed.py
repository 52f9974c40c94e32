"""Times `willfit why` on large logs against `grep -c`, in the same run."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

STEP = "[rank3]: 2025-01-02 03:04:05 INFO step 1200 | loss 1.2345 | grad_norm 0.91 | lr 2e-05 | allocated: 20480 MB\n"
FAILURE = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
FORMS = {"lines": STEP, "one line": STEP.replace("\n", " "), "failing throughout": FAILURE}
ROUNDS = 3


def measure(command: list[str]) -> tuple[float, int, str]:
    """The seconds of processor time, the most resident bytes, and the output."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        usage = os.wait4(process.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, output


def run(size: int = 10**9) -> bool:
    holds = True
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "run.log")
        for name, line in FORMS.items():
            with log.open("w") as file:
                for part in range(1000):
                    file.write(line * (size // 1000 // len(line)) + (FAILURE.strip() if part == 500 else ""))
            commands = ["grep", "-c", "out of memory", str(log)], [sys.executable, "-m", "willfit", "why", str(log)]
            grep, why = (min(measure(command) for _ in range(ROUNDS)) for command in commands)
            print(f"{name:<20}{why[0]:5.2f} s, {why[0] / grep[0]:4.1f} times grep's, in {why[1] / 1e6:.0f} MB")
            holds &= "2.00 GiB" in why[2] and why[0] <= 10 * grep[0] and why[1] < 200e6
    return holds
