"""The parts of validation/ that need no training stack."""

import pickle
import subprocess

import pytest

from validation import compare, snapshots
from validation.measure import __main__ as measure
from validation.measure import jobs, results
from validation.rows import Scored
from validation.simulation import answer_row
from validation.tracing import Traced

GIB = 2**30
NEVER = 2**31 - 1


def test_the_comparer_names_the_tensor_that_one_side_lacks():
    weight, saved, late = (
        ["weight", [4], "float32", 4096, "load", NEVER],
        ["saved", [2], "bool", 1024, "forward", NEVER],
        ["late", [1], "bool", 512, "forward", NEVER],
    )
    comparison = compare.Comparison(
        {"forward": 4608}, [weight, late], Traced({"forward": 5632}, {}, [weight, saved, late])
    )
    only_simulated, only_traced = compare.describe(comparison).split("Alive then only in")[1:]
    assert not comparison.agrees()
    assert "nothing" in only_simulated
    assert "saved [2] bool" in only_traced


def test_a_snapshot_is_replayed_and_a_wrong_one_is_noticed(tmp_path):
    for second_address, faithful in [(2**21 + 512, True), (2**21 + 1024, False)]:
        events = [("segment_alloc", 2**21, 2**21), ("alloc", 2**21, 100), ("alloc", second_address, 100)]
        trace = [{"action": action, "addr": address, "size": size, "stream": 7} for action, address, size in events]
        (tmp_path / "a.pickle").write_bytes(pickle.dumps({"device_traces": [trace]}))
        assert snapshots.replay(tmp_path / "a.pickle") == faithful


def test_a_snapshot_that_names_code_is_refused(tmp_path):
    (tmp_path / "a.pickle").write_bytes(pickle.dumps(print))
    with pytest.raises(pickle.UnpicklingError):
        snapshots.replay(tmp_path / "a.pickle")


class FakeCard:
    """A runner whose job needs 11 GiB, and whose time is up after some runs."""

    device = "cuda"

    def __init__(self, runs):
        self.runs = runs

    def run(self, job, limit=None, snapshot=None):
        if self.runs == 0:
            raise subprocess.TimeoutExpired("job", 1)
        self.runs -= 1
        outcome = "oom" if limit and limit < 11 * GIB else "ran"
        return {
            "outcome": outcome,
            "card": "NVIDIA H100 80GB HBM3",
            "capacity": 79 * GIB,
            "allocated": 10 * GIB,
            "reserved": 14 * GIB,
            "total": 15 * GIB,
        }


def test_measuring_resumes_and_brackets_the_least_capacity(tmp_path, monkeypatch):
    monkeypatch.setattr(
        results.metadata, "version", lambda package: {"transformers": "4.57.6", "torch": "2.8.0"}.get(package, "1.13.0")
    )
    path, chosen = tmp_path / "rows.jsonl", [job for job in jobs.JOBS if job.name == "no-checkpointing"]
    for _ in range(2):
        with pytest.raises(subprocess.TimeoutExpired):
            measure.Batch(FakeCard(runs=3), path, None).run(chosen, searches=True)
    measure.Batch(FakeCard(runs=3), path, None).run(chosen, searches=True)

    allocated, reserved, total = results.read(path)
    assert [row["bytes"] for row in (allocated, reserved, total)] == [10 * GIB, 14 * GIB, 15 * GIB]
    bracket = allocated["allocator_limit"]
    assert bracket["fails_at"] < 11 * GIB <= bracket["runs_at"] <= 1.011 * bracket["fails_at"]
    scored = Scored(allocated, answer_row(allocated))
    assert scored.answer["unmodelled"] == []
    assert scored.answer["model"]["parameters"] == 1_235_814_400


def test_a_job_whose_packages_are_missing_is_skipped(tmp_path, capsys):
    assert measure.main(["zero3*", "--rows", str(tmp_path / "rows.jsonl")]) == 1
    assert "skipped" in capsys.readouterr().out
    assert not (tmp_path / "rows.jsonl").exists()
