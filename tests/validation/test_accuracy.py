"""Accuracy as a regression test, on the reference rows in validation/runs."""

import re

import pytest

from validation import accuracy, rows
from validation.model_types import model_types
from validation.stacks import ROOT
from willfit import _core


@pytest.fixture(scope="module")
def scored():
    return rows.score(rows.load())


@pytest.mark.parametrize(
    ("pattern", "count", "median", "worst"),
    [
        (r"traced-\d", 30, 0.01, 0.01),
        (r"traced-trl", 16, 0.01, 0.01),
        (r"traced-paths/", 22, 0.01, 0.5),
        (r"traced-types/", 120, 0.1, 1),
        (r"grpo.*/qwen3-.*-trl1.12/allocated", 2, 0.5, 0.5),
        (r"fms.*-1gpu-.*/allocated", 16, 0.05, 0.5),
        (r"fms.*-2gpu-.*/allocated", 20, 0.05, 0.5),
        (r"fms.*-1gpu-.*/total", 6, 1, 6),
        (r"megatron-ci/", 15, 0.25, 0.75),
        (r"simumax.*/allocated", 10, 0.05, 0.25),
        (r"simumax.*/reserved", 10, 1, 4),
    ],
)
def test_errors_stay_within_their_bounds(scored, pattern, count, median, worst):
    errors = [abs(item.error()) for item in scored if re.match(pattern, item.row["id"])]
    assert len(errors) >= count
    assert accuracy.quantile(errors, 0.5) <= median
    assert max(errors) <= worst


def test_no_verdict_is_wrong(scored):
    counts = accuracy.verdicts(scored)
    assert counts["oom", "fits"] == counts["ran", "oom"] == 0
    assert counts["ran", "fits"] >= 16
    assert counts["oom", "oom"] >= 2


def test_the_evidence_table_claims_only_rows_that_exist(scored):
    support = accuracy.support(scored)
    assert [path for path, basis in _core.evidence().items() if not support[path, basis]] == []


def test_the_evidence_table_leaves_out_no_rows(scored):
    table = _core.evidence()
    assert [path for path, kind in accuracy.support(scored) if table.get(path) not in (kind, "measured")] == []


def test_the_manual_has_todays_figures(scored):
    assert accuracy.PAGE.read_text() == accuracy.updated_page(scored), "run: python -m validation accuracy"


def test_every_family_is_in_the_differential_test():
    registered = re.findall(r'^WILLFIT_FAMILY\("(\w+)"', (ROOT / "core" / "models" / "families.def").read_text(), re.M)
    assert registered == sorted(registered) == list(model_types())
    assert re.findall(r"^\| `(?!model_type)(\w+)` \|", (ROOT / "docs" / "models.md").read_text(), re.M) == registered
