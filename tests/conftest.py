import argparse
import dataclasses
import json
import os
import shlex
import subprocess
import sys
from typing import NamedTuple

import pytest

from willfit import _core
from willfit.commands.check import parse
from willfit.inputs.sources import Sources
from written import write_files


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def willfit(tmp_path):
    """Runs the real program in an empty folder, offline and with an empty cache."""

    def run(line, *words, stdin=None, **variables):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("HF_", "PYTORCH_", "WILLFIT_", "CUDA_"))
        }
        own = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf"), "COLUMNS": "120"}
        done = subprocess.run(
            [sys.executable, "-m", "willfit", *shlex.split(line), *words],
            cwd=tmp_path,
            input=stdin,
            env=inherited | own | variables,
            capture_output=True,
            text=True,
            check=False,
        )
        assert "Traceback" not in done.stderr
        assert "a fault in willfit" not in done.stdout + done.stderr
        return Run(done.returncode, done.stdout, done.stderr)

    return run


@dataclasses.dataclass
class Job:
    """What willfit made of a script, before any framework read it."""

    entry: str
    loader: str
    program: list
    settings: dict
    installs: list
    assumptions: list

    def __getitem__(self, key):
        return self.settings[key]["value"] if self.settings[key]["known"] else ...


@pytest.fixture
def gather(tmp_path, monkeypatch):
    """Writes files, dedented, and reads the first as FILE. A value that cannot be known is `...`."""
    monkeypatch.chdir(tmp_path)

    def read(files, line="", gpus="A100-80GB"):
        write_files(tmp_path, files)
        given = [] if line.startswith("-- ") else [next(iter(files))]
        request, _ = parse(argparse.ArgumentParser(), [*given, "--gpus", gpus, "--no-environment", *shlex.split(line)])
        return Job(**_core.gather(request, Sources()))

    return read


@pytest.fixture
def check_files(tmp_path, monkeypatch):
    """Writes files, dedented, and gives the JSON of `check LINE`, without starting a process."""
    monkeypatch.chdir(tmp_path)

    def run(line, files=()):
        write_files(tmp_path, dict(files))
        request, _ = parse(argparse.ArgumentParser(), ["--json", "--no-environment", *shlex.split(line)])
        return _core.check(request, Sources(request.repair))

    return run
