"""The callback in real trainers, on the CPU with a tiny model. scripts/validate runs this, with their stack."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import willfit
from willfit import _core

PYTHON = os.environ.get("WILLFIT_STACK_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="WILLFIT_STACK_PYTHON names no stack's Python")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """All in one process, since the imports take longer than the training. Its Python gets a copy of willfit."""
    folder = tmp_path_factory.mktemp("callback")
    shutil.copytree(Path(willfit.__file__).parent, folder / "willfit")
    shutil.copy(_core.__file__, folder / "willfit")
    done = subprocess.run(
        [PYTHON, Path(__file__).with_name("callback_jobs.py")],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(folder), "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "runs.json").read_text())


@pytest.mark.parametrize(
    ("name", "framework", "summary"),
    [
        ("trainer", "trainer", ["3 rows x 40 tokens", "no checkpointing", "eager"]),
        ("sft_lora", "trl", ["LoRA of rank 4", "2 rows x 40 tokens", ", checkpointing"]),
        ("qlora", "trainer", ["LoRA of rank 8 on 4-bit weights", ", checkpointing"]),
        ("dpo", "trl", ["DPO", "4 rows x 48 tokens"]),
        ("grpo", "trl", ["GRPO"]),
    ],
)
def test_it_reads_the_live_job_before_the_first_step(runs, name, framework, summary):
    run = runs[name]
    report = run["report"]
    assert run["steps"] == 2
    assert report["job"]["framework"] == framework
    assert [words for words in summary if words not in report["job"]["summary"]] == []
    assert report["model"]["trainable_parameters"] == run["trained"]
    assert report["unmodelled"] == []
    assert [finding for finding in report["findings"] if finding["severity"] == "error"] == []
    assert run["said"].index("FITS") < run["said"].index("step 1 begins") < run["said"].index("after the first step")
    assert run["said"].index("after the first step") < run["said"].index("step 2 begins")
    assert (run["measured"], run["said"].count("no CUDA")) == ({}, 4)


def test_it_sets_torchs_counters_beside_the_prediction(runs):
    run = runs["counters"]
    assert run["measured"]["first_step"] == {"peak_allocated_bytes": 2**29, "peak_reserved_bytes": 2**30}
    predicted = run["report"]["gpu"]["peak_allocated_bytes"]
    last = run["said"].splitlines()[-2].split()
    assert last == ["peak", "allocated", f"{predicted / 2**30:.2f}", "0.50", f"{predicted / 2**29 - 1:+.1%}"]
    assert run["page"].startswith("<!doctype html>")
    assert "hf_secret" not in run["page"] + run["script"]


def test_it_says_where_the_model_is_not_the_one_that_it_counted(runs):
    assert f"this model trains {runs['frozen']['trained']:,} parameters" in runs["frozen"]["said"]


def test_it_stops_a_job_only_if_asked(runs):
    assert (runs["too_large"]["steps"], runs["too_large"]["report"]["verdict"]) == (2, "oom")
    assert runs["stopped"]["steps"] == 0
    assert runs["stopped"]["error"].startswith("willfit stopped the job: the job needs about")


def test_a_job_that_it_cannot_read_trains_all_the_same(runs):
    run = runs["not_a_language_model"]
    assert (run["steps"], run["report"]) == (2, None)
    assert "willfit did not check this job: LlamaForSequenceClassification is not a causal" in run["said"]
