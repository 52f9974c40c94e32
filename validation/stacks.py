"""Environments that hold a real training stack. A stack is a requirements file in stacks/, or any other."""

import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
STACKS = ROOT / "validation" / "stacks"


class Stack(NamedTuple):
    name: str
    pins: dict[str, str]

    @property
    def folder(self) -> Path:
        return ROOT / "build" / "stacks" / f"{self.name}-torch{self.pins['torch']}"

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def requirements(self) -> list[str]:
        return [f"{package}=={version}" for package, version in self.pins.items()]


def load(name: str, torch: str | None = None) -> Stack:
    """`torch` replaces the stack's own version of it."""
    path = Path(name) if Path(name).is_file() else STACKS / f"{name}.txt"
    if not path.is_file():
        known = ", ".join(sorted(file.stem for file in STACKS.glob("*.txt")))
        raise SystemExit(f"there is no stack '{name}'. Give a requirements file, or one of: {known}")
    pins = dict(line.strip().split("==") for line in path.read_text().splitlines() if "==" in line.partition("#")[0])
    if torch:
        pins["torch"] = torch
    if "torch" not in pins:
        raise SystemExit(f"{path} must pin torch")
    return Stack(path.stem, pins)


def install(stack: Stack) -> Stack:
    """Makes the environment, unless it is there with the same pins."""
    stamp = stack.folder / "installed.txt"
    wanted = "\n".join(stack.requirements)
    if stamp.exists() and stamp.read_text() == wanted:
        return stack
    print(f"Installing the stack {stack.name} into {stack.folder}", file=sys.stderr)
    venv.create(stack.folder, with_pip=True, clear=True)
    pip = [str(stack.python), "-m", "pip", "install", "--quiet"]
    # A CPU build is a tenth of the size. Where pip knows of none, the usual build serves as well.
    subprocess.run([*pip, f"torch=={stack.pins['torch']}+cpu"], capture_output=True, check=False)
    subprocess.run([*pip, *stack.requirements], check=True)
    stamp.write_text(wanted)
    return stack
