"""The tables of docs/accuracy.md."""

import collections
import math
import re
import textwrap
from collections.abc import Callable, Iterable

from validation import formula
from validation.rows import Scored
from validation.stacks import ROOT
from willfit import _core

PAGE = ROOT / "docs" / "accuracy.md"
# How near a row must be to count as evidence, in percent. The range of an answer allows for the same.
BOUNDS = {"measured": 0.5, "traced": 1.5}
ERRORS = ["median", "90th percentile", "worst"]
FORMULAS = {"usual formula": formula.usual, "corrected formula": formula.corrected}


def quantile(values: list[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def table(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def percent(error: float) -> str:
    return "declined" if math.isinf(error) else f"{error:,.{2 if error < 1 else 1 if error < 10 else 0}f}%"


def spread(errors: Iterable[float]) -> list[str]:
    sizes = [abs(error) for error in errors]
    return [percent(quantile(sizes, share)) for share in (0.5, 0.9, 1)]


def grouped(items: Iterable[Scored], keys: Callable[[Scored], Iterable[str]]) -> list[tuple[str, list[Scored]]]:
    groups = collections.defaultdict(list)
    for item in items:
        for key in keys(item):
            groups[key].append(item)
    return sorted(groups.items(), key=lambda group: group[0].lower())


def measured(scored: list[Scored]) -> list[Scored]:
    return [item for item in scored if item.row["kind"] == "measured" and item.row["bytes"]]


def targets(scored: list[Scored]) -> list[Scored]:
    return [item for item in measured(scored) if not item.is_floor]


def headline_table(scored: list[Scored]) -> str:
    exact = [item for item in targets(scored) if item.row["exact"]]
    sets = {
        "exact, allocated bytes": [item for item in exact if item.counter == "allocated"],
        "exact, any counter": exact,
        "all of fixed length": targets(scored),
    }
    lines = ([name, len(items), *spread(item.error() for item in items)] for name, items in sets.items())
    return table(["measured rows", "count", *ERRORS], lines)


def formula_job(item: Scored) -> formula.Job | None:
    return formula.job_of(item.answer, item.config) if item.answer and item.counter != "host" else None


def frameworks_table(scored: list[Scored]) -> str:
    def line(name: str, items: list[Scored]) -> list[object]:
        jobs = [(job, item.row["bytes"]) for item in items if (job := formula_job(item))]
        errors = [[item.error() for item in items]]
        errors += [[100 * (estimate(job) / truth - 1) for job, truth in jobs] for estimate in FORMULAS.values()]
        return [name, len(items), *(" / ".join(spread(column)[:2]) for column in errors)]

    trained = [item for item in targets(scored) if formula_job(item)]
    groups = grouped(trained, lambda item: [item.answer["job"]["framework"]] if item.answer else [])
    return table(["read as", "rows", "willfit", *FORMULAS], (line(*group) for group in [*groups, ("all", trained)]))


def errors_table(scored: list[Scored]) -> str:
    def label(item: Scored) -> list[str]:
        return [f"{item.row['group']} | {item.counter}{', a floor' if item.is_floor else ''}"]

    figures = sorted(grouped((item for item in scored if item.row["bytes"]), label), key=is_traced)
    lines = (
        [name, len(items), sum(item.row["exact"] for item in items), *spread(item.error() for item in items)]
        for name, items in figures
    )
    return table(["group", "counter", "rows", "exact", *ERRORS], lines)


def is_traced(group: tuple[str, list[Scored]]) -> bool:
    return bool(group[1][0].row["kind"] == "traced")


def voters(scored: list[Scored]) -> list[Scored]:
    """One for each measured job. One of variable length that ran says nothing about its cap."""
    jobs = {item.row["id"].rpartition("/")[0]: item for item in scored if item.row["kind"] == "measured"}
    return [item for item in jobs.values() if item.row["outcome"] == "oom" or not item.is_floor]


def verdict_of(item: Scored) -> str:
    return str(item.answer["verdict"]) if item.answer else "declined"


def verdicts(scored: list[Scored]) -> collections.Counter[tuple[str, str]]:
    return collections.Counter((item.row["outcome"], verdict_of(item)) for item in voters(scored))


def verdicts_table(scored: list[Scored]) -> str:
    votes = {"willfit": verdicts(scored)}
    for name, estimate in FORMULAS.items():
        votes[name] = collections.Counter(
            (item.row["outcome"], "fits" if estimate(job) <= item.answer["gpu"]["capacity_bytes"] else "oom")
            for item in voters(scored)
            if item.answer and (job := formula_job(item))
        )
    lines = []
    for name, counts in votes.items():
        decided = [counts["ran", "fits"] + counts["oom", "oom"], counts["oom", "fits"], counts["ran", "oom"]]
        lines.append([name, counts.total(), *decided, counts.total() - sum(decided)])
    return table(["", "jobs", "right", "`fits`, but it failed", "`oom`, but it ran", "`tight` or declined"], lines)


def wrong_verdicts(scored: list[Scored]) -> str:
    lines = [
        f"- `{item.row['id'].rpartition('/')[0]}` {'ran' if item.row['outcome'] == 'ran' else 'failed'}, "
        f"and the answer is `{verdict_of(item)}`."
        for item in voters(scored)
        if (item.row["outcome"], verdict_of(item)) not in (("ran", "fits"), ("oom", "oom"))
    ]
    return "\n".join(lines) or "None."


def reach(item: Scored) -> float:
    """How far towards an end of the range the need moves if the row's error is added to it. Over 1 is outside."""
    if not item.answer:
        return math.inf
    gpu, shortfall = item.answer["gpu"], item.row["bytes"] - item.estimate()
    best = gpu["capacity_bytes"] - gpu["headroom_bytes"]
    return float(abs(shortfall) / max(gpu["high_bytes"] - best if shortfall > 0 else best - gpu["low_bytes"], 1))


def ranges_table(scored: list[Scored]) -> str:
    def line(name: str, items: list[Scored]) -> list[object]:
        gpus = [item.answer["gpu"] for item in items if item.answer]
        width = quantile([100 * (1 - gpu["low_bytes"] / gpu["high_bytes"]) for gpu in gpus], 0.5)
        return [name, len(items), *(sum(reach(item) <= share for item in items) for share in (1, 0.5)), percent(width)]

    exact = [item for item in targets(scored) if item.row["exact"]]
    others = [item for item in targets(scored) if not item.row["exact"] and item.counter != "host"]
    groups = [*grouped(exact, lambda item: [f"exact, {item.counter}"]), ("all exact", exact), ("not exact", others)]
    return table(["rows", "count", "inside", "inside half of it", "median width"], (line(*group) for group in groups))


def misses(scored: list[Scored]) -> list[Scored]:
    """The measured rows that the page has to explain, worst first."""
    far = [item for item in measured(scored) if abs(item.error()) > (3 if item.row["exact"] else 10)]
    return sorted(far, key=lambda item: -abs(item.error()))


def misses_table(scored: list[Scored]) -> str:
    lines = (
        [f"`{item.row['id']}`", f"{item.row['bytes'] / 2**30:.2f}"]
        + ([f"{item.estimate() / 2**30:.2f}", f"{item.error():+.0f}%"] if item.answer else ["declined", ""])
        for item in misses(scored)
    )
    return table(["row", "measured, GiB", "willfit", "error"], lines)


def support(scored: list[Scored]) -> collections.Counter[tuple[str, str]]:
    """For each path and kind, the exact rows that take the path and that willfit matches."""
    return collections.Counter(
        (path, item.row["kind"])
        for item in scored
        if item.answer and item.row["bytes"] and item.row["exact"] and item.counter in ("requested", "allocated")
        if abs(item.error()) <= BOUNDS[item.row["kind"]]
        for path in item.answer["evidence"]
    )


def measured_paths(scored: list[Scored]) -> list[tuple[str, list[Scored]]]:
    return grouped(targets(scored), lambda item: item.answer["evidence"] if item.answer else [])


def paths_table(scored: list[Scored]) -> str:
    counts, bases = support(scored), _core.evidence()
    lines = (
        [path, bases.get(path, "source"), counts[path, "measured"], len(items), *spread(i.error() for i in items)[:2]]
        for path, items in measured_paths(scored)
    )
    return table(["path", "basis", "rows that support it", "all measured rows", *ERRORS[:2]], lines)


def traced_paths(scored: list[Scored]) -> str:
    seen = dict(measured_paths(scored))
    paths = [path for path, basis in _core.evidence().items() if basis == "traced" and path not in seen]
    models = sorted(f"`{path.removeprefix('model ')}`" for path in paths if path.startswith("model "))
    others = sorted((path for path in paths if not path.startswith("model ")), key=str.lower)
    items = (f"- {', '.join(others)};", f"- the model types {', '.join(models)}.")
    return "\n".join(textwrap.fill(item, 150, subsequent_indent="  ", break_on_hyphens=False) for item in items)


def updated_page(scored: list[Scored]) -> str:
    page = PAGE.read_text()
    for name, make in {
        "headline": headline_table,
        "frameworks": frameworks_table,
        "errors": errors_table,
        "verdicts": verdicts_table,
        "wrong verdicts": wrong_verdicts,
        "ranges": ranges_table,
        "misses": misses_table,
        "paths": paths_table,
        "traced paths": traced_paths,
    }.items():
        page = re.sub(
            rf"(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{make(scored)}\n\g<2>", page, count=1, flags=re.S
        )
    return page
