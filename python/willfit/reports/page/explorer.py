"""The chart of memory over time: its markup and its data. explorer.js brings it to life."""

import base64
import zlib
from collections.abc import Mapping, Sequence

from willfit.reports.page.markup import Html, data_block, tag
from willfit.reports.page.widgets import colour_key
from willfit.reports.text import Answer, part_name

# From the bottom up. What stays lies under what comes and goes, so that each band is easy to follow.
STACKING = (
    "weights optimizer graphs workspace communication gradients kv_cache predictions activations weight_copies "
    "attention logits"
)
TENSOR_COLUMNS = {
    "name": "Tensors alive at this moment",
    "part": "Part",
    "shape": "Shape",
    "dtype": "Type",
    "count": "Count",
    "bytes": "Size",
}
KEYS = (("← →", "move"), ("+ -", "zoom"), ("0", "all"), ("P", "peak"), ("PgUp PgDn", "phase"))


def allocation_track(timeline: Answer, context_name: str = "CUDA context") -> Answer:
    """From one of the core's timelines."""
    steady = (("other_programs", "Other programs", "in_use_bytes"), ("context", context_name, "context_bytes"))
    series = [{"key": key, "name": name, "bytes": timeline[field]} for key, name, field in steady if timeline[field]]
    parts = sorted({group[3] for group in timeline["groups"]}, key=STACKING.find)
    series += [{"key": part, "name": part_name(part)} for part in parts]
    packed = {key: base64.b64encode(zlib.compress(timeline[key])).decode() for key in ("events", "layers")}
    return timeline | packed | {"series": series}


def sample_track(
    label: str, seconds: Sequence[float], parts: Mapping[str, tuple[str, Sequence[int]]], capacity: int | None
) -> Answer:
    """Each part has its name and its samples."""
    series = [{"key": colour_key(part), "name": name, "values": values} for part, (name, values) in parts.items()]
    return {"label": label, "seconds": seconds, "series": series, "capacity_bytes": capacity or 0}


def toolbar(title: str, tracks: Sequence[Answer]) -> Html:
    tabs = [tag("button", track["label"], data_track=i, title=track["label"]) for i, track in enumerate(tracks)]
    switch = (
        tag("div", tabs, role="group", aria_label="Show") if len(tabs) > 1 else tag("span.muted", tracks[0]["label"])
    )
    actions = [
        tag("button", "Peak", data_action="peak"),
        tag("button", "Failure", data_action="failure"),
        tag("button", "\N{MINUS SIGN}", data_action="out", aria_label="Zoom out"),
        tag("button", "+", data_action="in", aria_label="Zoom in"),
        tag("button", "All", data_action="all", aria_label="Show the whole run"),
    ]
    return tag("div.toolbar", tag("h2", title), switch, tag("div", actions))


def tensor_table() -> Html:
    headings = [
        tag(
            f"th.{column}.{'number' * (column in ('count', 'bytes'))}",
            tag("button", heading, data_column=column),
            scope="col",
            aria_sort="descending" if column == "bytes" else None,
        )
        for column, heading in TENSOR_COLUMNS.items()
    ]
    table = tag("table", tag("thead", tag("tr", headings)), tag("tbody"))
    return tag("div.tensors", tag("div", table), tag("button", data_action="more"))


def explorer(title: str, tracks: Sequence[Answer], first: int = 0, note: str = "") -> Html | None:
    """It is hidden until its script has run."""
    if not tracks:
        return None
    plot = tag(
        "div.plot",
        tag("canvas"),
        tag("div.band", hidden=""),
        tag("div.cursor", tag("span")),
        tabindex=0,
        role="slider",
        aria_label=f"{title}: the moment shown",
        aria_valuemin=0,
    )
    moment = tag("div.moment", tag("h3.when"), tag("dl.figures"), tag("ul.legend"), tag("p.what.muted"))
    has_phases = any(track.get("phases") for track in tracks)
    keys = [[tag("kbd", key), f" {meaning} "] for key, meaning in KEYS if has_phases or meaning != "phase"]
    hint = tag("span.for-mouse", "Click to hold a moment, drag to zoom. ", keys)
    return tag(
        "section.card.explorer",
        data_block({"tracks": tracks, "first": first}),
        toolbar(title, tracks),
        tag("div.stage", tag("div", plot, tag("canvas.overview", aria_hidden="true")), moment),
        tag("p.muted.notes", tag("span", note), hint),
        tensor_table(),
        hidden="",
    )
