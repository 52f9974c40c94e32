"""The pages of `check` and `plan`. Each begins with its answer, and then shows the run that it rests on."""

from willfit.inputs.sources import Sources
from willfit.reports import plan as plan_text
from willfit.reports.page import check, plan, tracks, widgets
from willfit.reports.page.explorer import explorer
from willfit.reports.page.markup import Content, document, tag
from willfit.reports.page.widgets import UNWRAPPED, card
from willfit.reports.text import Answer
from willfit.request import Request

TITLE = "Memory over the run"
MOST_PLANS_DRAWN = 8


def first_fix(advice: Answer, request: Request) -> Content:
    if advice["kind"] != "fix":
        return None
    if not advice["plans"]:
        return card("No fix in the settings", *widgets.paragraphs(plan_text.first_fix(advice, [], UNWRAPPED)))
    return plan.plan_card(
        "First fix", advice["plans"][0], advice["given"], plan.saving(advice, list(request.arguments))
    )


def check_page(answer: Answer, advice: Answer | None, request: Request, sources: Sources) -> str:
    """`advice` holds the first fix."""
    drawn, first = tracks.job_tracks(answer, request, sources)
    if advice and advice["kind"] == "fix" and advice["plans"]:
        fix = advice["plans"][0]
        drawn = [drawn[0] | {"label": "As given"}] if len(drawn) == 1 else drawn
        drawn += tracks.fullest_track("With the first fix", fix["check"], tracks.with_plan(request, fix), sources)
    return document(
        "check",
        answer["model"]["name"],
        check.verdict(answer),
        check.host_card(answer) if check.is_host_bound(answer) else None,
        explorer(TITLE, drawn, first, tracks.simulation_note(drawn)),
        [first_fix(advice, request), plan.beyond(advice)] if advice else None,
        check.details(answer),
    )


def plan_verdict(advice: Answer, labels: list[str]) -> Content:
    given, plans = advice["given"], advice["plans"]
    word, _, lead = check.heading(given)
    tone, count = "green", len(plans)
    about: Content = [tag("b", f"As given: {word[0].lower()}{word[1:]}. "), lead]
    if advice["kind"] == "ways":
        model = given["model"]
        about = f"{model['name']}, {model['parameters'] / 1e9:.1f}B parameters, on the {given['gpu']['name']}."
    if not plans:
        heading, tone = "Nothing fits", "red"
    elif advice["kind"] == "spare":
        heading = "It fits, with room to go faster" if any(each["changes"] for each in plans) else "Run it as it is"
    else:
        noun = {"fix": "plan", "vary": "combination", "ways": "way"}[advice["kind"]]
        heading = f"{count} {noun}s fit" if count > 1 else f"One {noun} fits"
    causes = (
        []
        if advice["kind"] == "ways"
        else [widgets.finding(found | {"fix": ""}, label) for label, found in check.causes(given)]
    )
    missed = [] if plans or advice["kind"] == "ways" else plan_text.miss(advice, UNWRAPPED)
    listed = plan.overview(advice, labels) if count > 1 or (advice["kind"] == "vary" and plans) else None
    return widgets.verdict(heading, tone, about, causes, listed, widgets.paragraphs(missed))


def plan_page(advice: Answer, request: Request, sources: Sources) -> str:
    given, plans, kind = advice["given"], advice["plans"], advice["kind"]
    labels = [f"{'Way' if kind == 'ways' else 'Plan'} {number}" for number in range(1, len(plans) + 1)]
    drawn = [] if kind == "ways" else tracks.fullest_track("As given", given, request, sources)
    first = len(drawn)
    nearest = [("Best attempt", advice["nearest"])] if advice["nearest"] and not plans else []
    for label, each in [*zip(labels[:MOST_PLANS_DRAWN], plans, strict=False), *nearest]:
        if each["changes"] or kind == "ways":
            drawn += tracks.fullest_track(
                label, each["check"], tracks.with_plan(request, each, kind == "ways"), sources
            )

    about_first = [widgets.points(advice["costs"]), plan.saving(advice, list(request.arguments))] if plans else None
    cards = [
        plan.plan_card(label, each, None if kind == "ways" else given, about_first if each is plans[0] else None)
        for label, each in zip(labels[:1] if kind == "vary" else labels, plans, strict=False)
        if each["changes"] or kind == "ways"
    ]
    return document(
        "plan",
        given["model"]["name"],
        plan_verdict(advice, labels),
        cards[:1],
        explorer(TITLE, drawn, min(first, len(drawn) - 1), tracks.simulation_note(drawn)),
        cards[1:],
        plan.beyond(advice),
        None if kind == "ways" else check.grounds(plans[0]["check"] if plans else given),
    )
