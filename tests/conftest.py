import json
import os
import shlex
import subprocess
import sys
from typing import NamedTuple

import pytest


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
