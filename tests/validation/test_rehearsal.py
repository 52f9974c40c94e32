"""The measurement, on the CPU with tiny models. scripts/validate runs this, since it needs a training stack."""

import os
import subprocess

import pytest

from validation.measure.jobs import JOBS, ROOT

PYTHON = os.environ.get("WILLFIT_STACK_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="WILLFIT_STACK_PYTHON names no stack's Python")


@pytest.fixture
def rehearse(tmp_path):
    smi = tmp_path / "nvidia-smi"
    smi.write_text("#!/bin/sh\necho 100\necho 300\nexec sleep 600\n")
    smi.chmod(0o755)

    def run(*words):
        command = [
            PYTHON,
            "-m",
            "validation.measure",
            "--rehearse",
            "--work",
            tmp_path / "work",
            "--rows",
            tmp_path / "rows.jsonl",
            *words,
        ]
        return subprocess.run(
            command,
            cwd=ROOT,
            env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            check=False,
        )

    return run


def test_every_job_runs_or_says_what_it_needs_and_no_row_is_written(rehearse, tmp_path):
    done = rehearse("--no-search", "--seconds", "1500")
    assert done.returncode == 0, done.stdout + done.stderr
    skipped = {job.name for job in JOBS if f"{job.name}: rehearsed" not in done.stdout}
    assert skipped <= {"qwen2.5-vl-lora", "zero3-offload"}
    assert all(f"{name}: skipped" in done.stdout for name in skipped)
    assert not (tmp_path / "rows.jsonl").exists()


def test_a_limit_and_a_snapshot_are_asked_for_as_torch_wants_them(rehearse, tmp_path):
    done = rehearse("no-checkpointing", "--snapshots", tmp_path / "snapshots")
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_batch_stops_when_its_time_is_up(rehearse):
    done = rehearse("--seconds", "1")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (3, "Time is up. Run the same command again to go on.")
