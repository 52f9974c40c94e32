"""The parts of a page that show plans."""

import shlex

from willfit.reports import plan as plan_text
from willfit.reports.page import check, widgets
from willfit.reports.page.markup import Content, Html, tag
from willfit.reports.page.widgets import UNWRAPPED, Cell, Number, card, size_cell
from willfit.reports.text import Answer, best_need


def edits(diff: str) -> list[Html]:
    """A new file is folded away."""
    shown = []
    for heading, is_new, changed in plan_text.changed_files(diff):
        lines = [tag(f"code.{colour}", widgets.without_secrets(line)) for colour, line in changed]
        name = tag("code.muted", heading)
        shown.append(tag("details.edits", tag("summary", name), lines) if is_new else tag("div.edits", name, lines))
    return shown


def steps(plan: Answer) -> Content:
    by_hand = plan_text.steps(plan | {"variables": {}, "command": None}, UNWRAPPED)
    lines = [f"export {name}={shlex.quote(value)}" for name, value in plan["variables"].items()]
    lines += [plan["command"]] if plan["command"] else []
    return [edits(plan["diff"]), widgets.paragraphs(by_hand), widgets.command("\n".join(lines)) if lines else None]


def plan_card(label: str, plan: Answer, given: Answer | None, *more: Content) -> Html:
    """A way to use a model has no given job to be compared with."""
    need = (
        plan_text.outcome(plan, given) if given else f"needs about {plan_text.need_of(plan['check'], plan['check'])}."
    )
    return tag(
        "section.card.green",
        tag("h2", tag("span.label", label), plan["title"]),
        tag("p", f"It {need}"),
        check.gauges(plan["check"], given["limits"] if given else []),
        steps(plan),
        widgets.points([line.strip() for line in plan_text.remarks(plan, UNWRAPPED)]),
        more,
    )


def saving(advice: Answer, arguments: list[str]) -> Content:
    lines = [line.strip() for line in plan_text.saving_lines(advice, arguments, UNWRAPPED)]
    return [
        [tag("p.muted", "Save it:"), widgets.command(line.partition(": ")[2])]
        if line.startswith("Save it: ")
        else tag("p", line)
        for line in lines
    ]


def pace_cell(plan: Answer) -> Number:
    pace = plan["relative_step_time"] or 0
    return Number(f"{'at least ' if plan['may_be_slower'] else ''}{pace:g}x" if pace else "", pace)


def overview(advice: Answer, labels: list[str]) -> Html | None:
    """Every plan in one table."""
    plans = advice["plans"]
    varied = list(plans[0]["changes"]) if advice["kind"] == "vary" else []

    paces = any(plan["relative_step_time"] for plan in plans)

    def setting(value: object) -> Cell:
        return widgets.count_cell(value) if type(value) is int else plan_text.spelt(value)

    def row(label: str, plan: Answer) -> list[Cell]:
        gpu = plan["check"]["gpu"]
        return [
            tag("b.whole", label),
            *([setting(plan["changes"].get(name)) for name in varied] or [plan["title"]]),
            size_cell(best_need(gpu)),
            size_cell(gpu["headroom_bytes"]),
            *([pace_cell(plan)] if paces else []),
            "; ".join(plan["gives_up"]) or "nothing",
        ]

    headings = ["Plan", *(varied or ["What"]), "Need", "Spare", *(["Step time"] if paces else []), "Gives up"]
    return widgets.table(headings, [row(label, plan) for label, plan in zip(labels, plans, strict=True)])


def dead_ends(advice: Answer) -> Content:
    reasons, needs, crashing = plan_text.sort_dead_ends(advice)
    figures = [[tag("code", idea), need] for idea, _, need in (line.partition(" -> ") for line in needs)]
    title = "These do not fit" if advice["kind"] == "ways" else "Not enough on their own"
    return widgets.columns(
        card(
            title,
            *widgets.paragraphs(reasons),
            widgets.table(["Change", "Need"], figures),
        ),
        card(
            "Do not try: these crash this job",
            widgets.points([[tag("code", idea), f": {why}"] for idea, why in crashing]),
        ),
    )


def beyond(advice: Answer) -> Content:
    return [card("Beyond settings", widgets.points(advice["otherwise"])), dead_ends(advice)]
