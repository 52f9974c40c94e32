"""The page of `why`."""

from willfit.inputs.remains import Remains
from willfit.inputs.sources import Sources
from willfit.reports import why as why_text
from willfit.reports.page import plan, tracks, widgets
from willfit.reports.page.explorer import explorer
from willfit.reports.page.markup import Content, Html, document, tag
from willfit.reports.page.widgets import UNWRAPPED, card, count_cell, size_cell
from willfit.reports.text import Answer
from willfit.request import Request


def verdict(answer: Answer) -> Html:
    word, tone, lead = why_text.verdict_of(answer)
    quoted = None
    if failure := answer["failure"]:
        message = widgets.without_secrets(failure["message"])
        quoted = tag("div.edits", tag("code.muted", failure["where"]), tag("code", message))
    return widgets.verdict(
        widgets.without_shouting(word),
        tone,
        [f"{widgets.sentence(lead)}. ", tag("code.muted", answer["cause"])],
        quoted,
        widgets.paragraphs(why_text.failure(answer, UNWRAPPED)[1:]),
        [widgets.finding(found, "Why") for found in why_text.tied_findings(answer)],
    )


def reasons(answer: Answer) -> Html | None:
    fixes = [found["fix"] for found in why_text.tied_findings(answer)]
    advice = [line for line in answer["advice"] if line not in fixes]
    return widgets.columns(
        card("What to change", widgets.points(advice)), card("Evidence", widgets.points(answer["evidence"]))
    )


def snapshot_cards(report: Answer) -> Content:
    def sites(title: str, found: list[Answer]) -> Html | None:
        rows: list[list[widgets.Cell]] = [
            [site["site"], count_cell(site["count"]), size_cell(site["bytes"])] for site in found
        ]
        return card(title, widgets.table(["Made at", "Count", "Size"], rows))

    replays: list[list[widgets.Cell]] = [
        [tag("code", trial["options"]), size_cell(trial["least_bytes"])] for trial in report["replays"]
    ]
    limit = f"It could have {widgets.size_of(report['capacity_bytes'])}." if report["capacity_bytes"] else ""
    least = card(
        f"The least that the allocator needs on GPU {report['gpu']} to get that far",
        widgets.table(["Options", "Need"], replays),
        widgets.paragraphs([limit]),
    )
    return widgets.columns(*(sites(title, report[key]) for key, title in why_text.SITE_TABLES.items()), least)


def doubts(answer: Answer) -> Html | None:
    others = why_text.doubts(answer | {"collect_next": []}, UNWRAPPED)
    return card("To learn more", *widgets.paragraphs(others), *map(widgets.command, answer["collect_next"]))


def node_card(nodes: list[Answer]) -> Html | None:
    """What `watch` saw on each node."""
    rows: list[list[widgets.Cell]] = [
        [
            node["node"],
            node["outcome"],
            node["duration"],
            size_cell(max((gpu["peak_job_bytes"] for gpu in node["gpus"]), default=None)),
            size_cell(node["host"]["peak_bytes"]),
            size_cell(node["host"]["capacity_bytes"]),
        ]
        for node in nodes
    ]
    notes = dict.fromkeys(note for node in nodes for note in node["notes"])
    headings = ["Node", "Ending", "After", "GPU peak", "RAM peak", "RAM limit"]
    return card("What was recorded", widgets.table(headings, rows), *widgets.paragraphs(notes))


def measured(answer: Answer, remains: Remains) -> Html | None:
    """It opens on the memory that ran out."""
    drawn = tracks.snapshot_tracks(remains, answer["snapshots"])
    notes = ["From the snapshot, with any failed request on top. Parts are guessed from stacks."] if drawn else []
    for node in answer["recordings"]:
        gpu = max(node["gpus"], key=lambda gpu: gpu["peak_job_bytes"], default=None)
        memories = {"gpu": gpu, "host": node["host"], "shm": node["shm"]}
        capacities = {key: memory["capacity_bytes"] for key, memory in memories.items() if memory}
        drawn += tracks.watched_tracks(f"{node['node']}: ", node["timeline"], capacities)
    notes += ["Measured by willfit watch."] if answer["recordings"] else []
    first = next((i for i, track in enumerate(drawn) if track.get("memory", "gpu") == answer["limit"]), 0)
    return explorer("Memory over the run", drawn, first, " ".join(notes))


def simulated(answer: Answer, job: Request, sources: Sources) -> Html | None:
    if not answer["check"]:
        return None
    drawn = tracks.fullest_track("As given", answer["check"], job, sources)
    for each in answer["plans"][:1]:
        drawn += tracks.fullest_track("With the first fix", each["check"], tracks.with_plan(job, each), sources)
    return explorer("The job, simulated", drawn, note=tracks.simulation_note(drawn))


def why_page(answer: Answer, remains: Remains, job: Request, sources: Sources) -> str:
    tied = why_text.tied_findings(answer)
    plans = [plan.plan_card("First fix", each, answer["check"]) for each in answer["plans"][:1]]
    return document(
        "why",
        answer["failure"]["where"] if answer["failure"] else answer["cause"],
        verdict(answer),
        reasons(answer),
        measured(answer, remains),
        node_card(answer["recordings"]),
        [snapshot_cards(report) for report in answer["snapshots"][:1]],
        plans,
        doubts(answer),
        simulated(answer, job, sources),
        card("Also", *(widgets.finding(found) for found in answer["findings"] if found not in tied)),
        card("Assumed", widgets.points(answer["assumptions"])),
    )
