"""The tables of docs/accuracy.md."""

import collections
import math
import re
from collections.abc import Iterable

from validation.rows import Scored
from validation.stacks import ROOT
from willfit import _core

PAGE = ROOT / "docs" / "accuracy.md"
# How near a row must be to count as evidence, in percent. The range of an answer allows for the same.
BOUNDS = {"measured": 0.5, "traced": 1.5}


def quantile(values: list[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def table(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def counter_of(item: Scored) -> str:
    return str(item.row["metric"]).removeprefix("gpu.peak_").removesuffix("_bytes")


def errors_table(scored: list[Scored]) -> str:
    groups = collections.defaultdict(list)
    for item in scored:
        if item.row["bytes"]:
            groups[item.row["kind"], item.row["group"], counter_of(item)].append(item)
    lines = []
    for (kind, group, counter), items in sorted(groups.items()):
        if errors := [abs(item.error()) for item in items if item.answer]:
            figures = [f"{quantile(errors, share):.2f}%" for share in (0.5, 0.9, 1)]
            lines.append([group, kind, counter, f"{len(errors)} of {len(items)}", *figures])
    return table(["group", "kind", "counter", "rows answered", "median", "90th percentile", "worst"], lines)


def verdicts(scored: list[Scored]) -> collections.Counter[tuple[str, str]]:
    """One vote for each measured job. One of variable length that ran says nothing about its cap."""
    jobs = {item.row["id"].rpartition("/")[0]: item for item in scored if item.row["kind"] == "measured"}
    return collections.Counter(
        (item.row["outcome"], item.answer["verdict"] if item.answer else "declined")
        for item in jobs.values()
        if item.row["outcome"] == "oom" or item.row["tokens"] == "fixed"
    )


def verdicts_table(scored: list[Scored]) -> str:
    counts, answers = verdicts(scored), ["fits", "tight", "oom", "declined"]
    outcomes = {"ran": "ran", "oom": "ran out of memory"}
    return table(
        ["the job", *answers],
        ([name, *(counts[outcome, answer] for answer in answers)] for outcome, name in outcomes.items()),
    )


def support(scored: list[Scored]) -> collections.Counter[tuple[str, str]]:
    """For each path and kind, the exact rows that take the path and that willfit matches."""
    return collections.Counter(
        (path, item.row["kind"])
        for item in scored
        if item.answer and item.row["bytes"] and item.row["exact"] and counter_of(item) in ("requested", "allocated")
        if abs(item.error()) <= BOUNDS[item.row["kind"]]
        for path in item.answer["evidence"]
    )


def evidence_table(scored: list[Scored]) -> str:
    counts = support(scored)
    lines = (
        [path, basis, counts[path, "measured"], counts[path, "traced"]] for path, basis in _core.evidence().items()
    )
    return table(["path", "basis", "measured rows", "traced rows"], lines)


def unanswered(scored: list[Scored]) -> str:
    groups = {item.row["group"] for item in scored} - {item.row["group"] for item in scored if item.answer}
    return table(
        ["group", "rows"], ([group, sum(item.row["group"] == group for item in scored)] for group in sorted(groups))
    )


def updated_page(scored: list[Scored]) -> str:
    page = PAGE.read_text()
    for name, make in {
        "errors": errors_table,
        "verdicts": verdicts_table,
        "evidence": evidence_table,
        "unanswered": unanswered,
    }.items():
        page = re.sub(
            rf"(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{make(scored)}\n\g<2>", page, count=1, flags=re.S
        )
    return page
