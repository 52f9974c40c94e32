"""The page of `diff`."""

from willfit.reports import diff_text
from willfit.reports.diff_text import label
from willfit.reports.page import widgets
from willfit.reports.page.explorer import explorer
from willfit.reports.page.markup import Html, document, tag
from willfit.reports.page.tracks import watched_tracks
from willfit.reports.page.widgets import Cell, Number, Share, card, size_cell
from willfit.reports.text import Answer


def change_cell(sizes: list[int | None]) -> Number:
    first, last = sizes[0], sizes[-1]
    if first is None or last is None or first == last:
        return Number("", 0)
    shown = ("+" if last > first else "\N{MINUS SIGN}") + widgets.size_of(abs(last - first))
    return Number(tag(f"span.toned.{'red' if last > first else 'green'}", shown), last - first)


def memory_card(title: str, memory: Answer | None) -> Html | None:
    if not memory or max(peak or 0 for peak in memory["peak_bytes"]) < widgets.LEAST_SHOWN:
        return None
    peaks, capacities = memory["peak_bytes"], memory["capacity_bytes"]
    parts = sorted(memory["parts"].items(), key=lambda part: -max(size or 0 for size in part[1]))
    parts = [(part, sizes) for part, sizes in parts if any(sizes)]
    # What changes least comes first, so that the bars line up as far as they can.
    stacked = sorted(parts, key=lambda part: abs((part[1][-1] or 0) - (part[1][0] or 0)))
    most = max(peak or 0 for peak in peaks)
    # A capacity far above every run would flatten them all.
    whole = max([most, *(capacity for capacity in capacities if capacity and capacity <= 3 * most)])

    def bar(run: int) -> Html:
        shares = [Share(part, diff_text.row_name(part), sizes[run] or 0) for part, sizes in stacked]
        capacity = capacities[run] or 0
        limit = (
            tag("div.limit", style=f"left:{widgets.percent(capacity, whole)}", title="Capacity")
            if 0 < capacity <= whole
            else None
        )
        total = "not known" if peaks[run] is None else widgets.size_of(peaks[run])
        room = tag("span.muted", f" of {widgets.size_of(capacity)}") if capacity else None
        return tag(
            "li",
            tag("span.label", label(run)),
            tag("div.gauge", widgets.stack(shares, whole), limit),
            tag("span", tag("b", total), room),
        )

    rows: list[list[Cell]] = [
        [[widgets.swatch(part), diff_text.row_name(part)], *map(size_cell, sizes), change_cell(sizes)]
        for part, sizes in parts
    ]
    headings = ["Part", *map(label, range(len(peaks))), f"{label(len(peaks) - 1)} \N{MINUS SIGN} A"]
    total: list[Cell] = ["Peak", *map(size_cell, peaks), change_cell(peaks)]
    return card(
        title,
        tag("ul.runs", map(bar, range(len(peaks)))),
        widgets.table(headings, rows or [total], total if rows else ()),
    )


def differences(title: str, table: dict[str, list[object]]) -> Html | None:
    rows = [[tag("code", key), *map(diff_text.as_written, values)] for key, values in table.items()]
    return (
        card(f"{title}s that differ", widgets.table([title, *map(label, range(len(rows[0]) - 1))], rows))
        if rows
        else None
    )


def diff_page(answer: Answer) -> str:
    runs = answer["runs"]
    tracks = []
    for i, run in enumerate(runs):
        capacities = {key: answer[key]["capacity_bytes"][i] for key in diff_text.MEMORIES if answer[key]}
        tracks += watched_tracks(f"{label(i)}: ", run["timeline"], capacities) if run["timeline"] else []
    named = [
        tag("li", tag("span.label", label(i)), tag("div", diff_text.describe_run(run), tag("p.muted", run["summary"])))
        for i, run in enumerate(runs)
    ]
    return document(
        "diff",
        f"{len(runs)} runs",
        tag(
            "section.card.verdict",
            tag("h1.long", answer["headline"]),
            tag("ul.names", named),
            widgets.paragraphs(answer["notes"]),
        ),
        widgets.columns(*(memory_card(title, answer[key]) for key, title in diff_text.MEMORIES.items())),
        explorer("Memory over time", tracks, note="Measured by willfit watch."),
        widgets.columns(differences("Setting", answer["settings"]), differences("Version", answer["versions"])),
    )
