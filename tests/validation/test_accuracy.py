"""Accuracy as a regression test, on the reference rows in validation/runs."""

import re

import pytest

from validation import accuracy, formula, rows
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
        (r"grpo.*/qwen3-.*/allocated", 6, 0.25, 0.5),
        (r"fms.*-1gpu-.*/allocated", 16, 0.05, 0.5),
        (r"fms.*-2gpu-.*/allocated", 20, 0.05, 0.5),
        (r"fms.*-1gpu-.*/total", 6, 1, 6),
        (r"megatron-ci/", 15, 0.25, 0.75),
        (r"simumax.*/allocated", 10, 0.05, 0.25),
        (r"simumax.*/reserved", 10, 1, 4),
        (r"torchtune/", 9, 0.5, 10),
        (r"torchtitan/", 10, 1, 4),
        (r"axolotl", 7, 4, 28),
        (r"zero-trainer-logs/", 2, 0.1, 4.5),
        (r"dpo-deepspeed-chat/", 1, 7, 7),
        (r"unsloth-notebooks/", 15, 7, 20),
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
    assert counts["ran", "fits"] >= 115
    assert counts["oom", "oom"] >= 6


def test_the_range_holds_the_exact_allocated_rows(scored):
    exact = [item for item in accuracy.targets(scored) if item.row["exact"] and item.counter == "allocated"]
    assert sum(accuracy.reach(item) <= 1 for item in exact) >= 0.95 * len(exact)


def test_every_miss_is_explained(scored):
    page = accuracy.PAGE.read_text()
    assert {item.row["group"] for item in accuracy.misses(scored) if f"**`{item.row['group']}`**" not in page} == set()


def test_the_formula_is_read_off_a_job(scored):
    item = next(item for item in scored if "tf4.45-mistral-7b-v0.1-lora-2gpu-b4/" in item.row["id"])
    job, layer_input = accuracy.formula_job(item), 4 * 4096 * 4096
    assert formula.usual(job) == 16 * 7_241_732_096 / 2 + 32 * layer_input * (34 + 5 * 32)
    assert formula.corrected(job) == (2 * 7_241_732_096 + 14 * 13_631_488) / 2 + layer_input * (2 * 32 + 34)


def test_the_evidence_table_claims_only_rows_that_exist(scored):
    support = accuracy.support(scored)
    claims = [(path, basis) for path, basis in _core.evidence().items() if basis in accuracy.BOUNDS]
    assert [claim for claim in claims if not support[claim]] == []


def test_the_evidence_table_leaves_out_no_rows(scored):
    table = _core.evidence()
    assert [path for path, kind in accuracy.support(scored) if table.get(path) not in (kind, "measured")] == []


def test_the_manual_has_todays_figures(scored):
    assert accuracy.PAGE.read_text() == accuracy.updated_page(scored), "run: python -m validation accuracy"


def test_every_family_is_in_the_differential_test():
    registered = re.findall(r'^WILLFIT_FAMILY\("(\w+)"', (ROOT / "core" / "models" / "families.def").read_text(), re.M)
    assert registered == sorted(registered) == list(model_types())
    assert re.findall(r"^\| `(?!model_type)(\w+)` \|", (ROOT / "docs" / "models.md").read_text(), re.M) == registered
