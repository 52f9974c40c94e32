"""The text report of `why`: the cause first, then what to change, the evidence, and what would settle any doubt."""

from willfit.reports import plan
from willfit.reports.recording import node_sections
from willfit.reports.terminal import Terminal, plain
from willfit.reports.text import GIB, PHASES, Answer, data_section, gib, in_full, other_findings

KINDS = {"gpu": "OUT OF GPU MEMORY", "host": "OUT OF RAM", "shm": "OUT OF SHARED MEMORY"}
WITHOUT_FAILURE = {
    "unknown": "the input reports none",
    "leak": "but memory in use grows step after step",
    "placement": "but several ranks use the same card",
}
SITE_TABLES = {
    "pins": "Free space in segments that these tensors pin, at the dump",
    "growing": "Never freed, and made again and again",
}


def verdict_of(answer: Answer) -> tuple[str, str, str]:
    """The headline's word, its colour, and the clause after it."""
    cause, meaning = answer["cause"], answer["meaning"]
    if cause == "not-memory":
        word, sentence = "NOT MEMORY", meaning if answer["settled"] else "probably, " + meaning
    elif answer["failure"]:
        word = KINDS.get(answer["limit"], "FAILED")
        sentence = meaning if answer["settled"] or cause == "unknown" else "most likely, " + meaning
    else:
        word = "NO FAILURE FOUND"
        sentence = WITHOUT_FAILURE.get(cause, f"the largest part is {cause}")
    return word, "red" if answer["failure"] else "yellow", sentence


def headline(answer: Answer, terminal: Terminal) -> str:
    word, colour, sentence = verdict_of(answer)
    line = terminal.paragraph(f"{word}: {sentence}. [{answer['cause']}]")
    return line.replace(word, terminal.highlight(word, colour), 1)


def failure(answer: Answer, terminal: Terminal) -> list[str]:
    if not answer["failure"]:
        return []
    lines = [terminal.paragraph(f"{answer['failure']['where']}: {answer['failure']['message']}", "  ", "    ")]
    when = f"It failed {PHASES[answer['phase']]}" if answer["phase"] else ""
    if tensor := answer["tensor"]:
        shape = " x ".join(f"{size:,}" for size in tensor["shape"]) or "1"
        when = f"{when}{'. ' if when else ''}The request was for {shape} in {tensor['dtype']} ({tensor['name']})"
    return [*lines, terminal.paragraph(f"{when}.")] if when else lines


def points(title: str, items: list[str], terminal: Terminal) -> list[str]:
    return [title, *(terminal.paragraph(item, "  - ", "    ") for item in items)] if items else []


def site_table(title: str, sites: list[Answer], terminal: Terminal) -> list[str]:
    rows = [
        terminal.paragraph(site["site"], f"  {site['bytes'] / GIB:7.2f} {site['count']:>6} x ", " " * 19)
        for site in sites
    ]
    return [f"{title}, in GiB", *rows] if rows else []


def snapshot_sections(report: Answer, terminal: Terminal) -> list[list[str]]:
    moment = "with the failed request" if report["failed"] else "at the peak"
    limit = f", of {gib(report['capacity_bytes'])} that it could have" if report["capacity_bytes"] else ""
    replays = [f"  {trial['least_bytes'] / GIB:7.2f}  {trial['options']}" for trial in report["replays"]]
    return [
        site_table(f"Alive {moment} on GPU {report['gpu']} of {plain(report['file'])}", report["alive"], terminal),
        *(site_table(title, report[key], terminal) for key, title in SITE_TABLES.items()),
        [f"The least that the allocator needs to get that far, in GiB{limit}", *replays],
    ]


def snapshots(answer: Answer, terminal: Terminal, verbose: bool) -> list[list[str]]:
    """The GPU that failed, or else the fullest, comes first."""
    shown = answer["snapshots"] if verbose else answer["snapshots"][:1]
    others = [
        terminal.paragraph(f"GPU {report['gpu']} of {report['file']} peaks at {gib(report['requested_bytes'])} GiB.")
        for report in answer["snapshots"][len(shown) :]
    ]
    return [*(section for report in shown for section in snapshot_sections(report, terminal)), others]


def doubts(answer: Answer, terminal: Terminal) -> list[str]:
    others = ", ".join(answer["alternatives"])
    label = "It may be" if answer["cause"] == "unknown" else "It may also be"
    lines = [terminal.paragraph(f"{label}: {others}.")] if others else []
    # Commands are never wrapped, so that they can be pasted.
    commands = [f"  {plain(command)}" for command in answer["collect_next"]]
    return [*lines, "To learn more", *commands] if commands else lines


def first_fix(answer: Answer, terminal: Terminal, verbose: bool) -> list[str]:
    if not answer.get("check"):
        return []
    if not answer["plans"]:
        return ["No settings make the job fit. What else would do: willfit plan, with the same job"]
    lines = plan.plan_lines(answer["plans"][0], answer["check"], "First fix", terminal, verbose)
    return [*lines, "To save it, and for more plans: willfit plan, with the same job"]


def tied_findings(answer: Answer) -> list[Answer]:
    """The one that explains the failure, if any does."""
    return [finding for finding in answer["findings"] if finding["code"] == answer["why"]][:1]


def why_report(answer: Answer, terminal: Terminal, verbose: bool = False) -> str:
    tied = tied_findings(answer)
    advice = [line for line in answer["advice"] if line not in [finding["fix"] for finding in tied]]
    rest = [each for each in answer["findings"] if each not in tied and (verbose or each["severity"] != "note")]
    sections = [
        [headline(answer, terminal), *failure(answer, terminal)],
        [line for finding in tied for line in in_full(finding, "Why", terminal)],
        points("What to change", advice, terminal),
        points("Evidence", answer["evidence"], terminal),
        *snapshots(answer, terminal, verbose),
        *node_sections(answer["recordings"], terminal, verbose),
        data_section(answer.get("check"), terminal),
        doubts(answer, terminal),
        other_findings(rest, terminal),
        first_fix(answer, terminal, verbose),
        [terminal.paragraph(f"Assumed: {assumption}") for assumption in answer["assumptions"]],
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)
