"""willfit against the recorded runs of Megatron's real data sets under real workers."""

import subprocess
import sys

import pytest

from validation import loaders, process_tree
from validation.stacks import ROOT

ROWS = loaders.load()


def rows(**wanted):
    found = [row for row in ROWS if all(row.get(key) == value for key, value in wanted.items())]
    assert found
    return found


def interpreter(row):
    return rows(**{"megatron-core": row["megatron-core"]}, workers=0, documents=10_000)[0]["settled_bytes"]


@pytest.fixture(scope="module")
def costs():
    return loaders.costs(ROWS)


def test_a_further_worker_costs_what_was_measured(costs):
    assert {cost.start for cost in costs} == {"fork", "spawn"}
    assert loaders.disagreements(costs) == []


def test_a_model_that_took_either_method_for_the_other_would_disagree(costs):
    fork, spawn = (next(cost for cost in costs if cost.start == start) for start in ("fork", "spawn"))
    swapped = [fork._replace(predicted=spawn.predicted), spawn._replace(predicted=fork.predicted)]
    assert loaders.disagreements(swapped) == swapped


def test_the_manual_shows_those_costs(costs):
    assert loaders.table(costs) in (ROOT / "docs" / "host.md").read_text()


def test_the_saved_indices_are_as_large_as_predicted():
    for row in rows(builds=True, workers=0, documents=2_000_000):
        headers = 6 * 128  # of the .npy files
        assert loaders.predicted_cache(row) == row["cached_bytes"] - headers


def test_the_peak_while_spawned_workers_start_is_as_predicted():
    for row in rows(start="spawn"):
        parts = loaders.predict(row)["host"]["parts"]
        # The prediction is for a first run, and these found their cache.
        predicted = (
            sum(parts[part] for part in ("workers", "index_copies", "pickling", "indices")) - row["cached_bytes"]
        )
        assert predicted == pytest.approx(row["peak_bytes"] - interpreter(row), rel=0.1)


def test_queued_masks_are_within_the_range_of_shm():
    for row in rows(masks=True):
        shm = loaders.predict(row)["shm"]
        assert 0.75 * shm["high_bytes"] < row["shm_bytes"] <= shm["high_bytes"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_pages_that_a_fork_shares_count_once():
    program = "import os, sys; held = b'x' * 2**26; os.fork() or print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], start_new_session=True, **pipes) as parent:
        parent.stdout.readline()
        assert len(process_tree.members(parent.pid)) == 2
        assert 2**26 < process_tree.read(parent.pid).private < 1.5 * 2**26
