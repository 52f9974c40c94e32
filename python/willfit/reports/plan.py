"""The text report of `plan`, and the first fix at the end of `check`."""

import json
import shlex

from willfit.reports import text
from willfit.reports.terminal import Terminal, plain
from willfit.reports.text import Answer, best_need, gib

CRASHES = " -> crashes: "
NO_GAIN = " -> no gain"
OUTPUTS = ("--html", "--snapshot")


def spelt(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def need_of(check: Answer, given: Answer) -> str:
    gpu = check["gpu"]
    needs = [f"{gib(best_need(gpu))} of {gib(gpu['capacity_bytes'])} GiB"]
    for limit, name in (("host", "RAM"), ("shm", "/dev/shm")):
        memory = check[limit]
        is_large = limit == "host" and memory["peak_bytes"] > 2 * given[limit]["peak_bytes"] + 8 * text.GIB
        if is_large or limit in given["limits"] + check["limits"]:
            capacity = f" of {gib(memory['capacity_bytes'])}" if memory["capacity_bytes"] else ""
            needs.append(f"{gib(memory['peak_bytes'])}{capacity} GiB of {name}")
    return " and ".join([f"{needs[0]} on the GPU", *needs[1:]]) if len(needs) > 1 else needs[0]


def pace(plan: Answer) -> str:
    ratio = plan["relative_step_time"]
    if plan["may_be_slower"]:
        return f"at least {ratio:g}x the step time" if ratio and ratio > 1 else "possibly slower"
    if ratio is None:
        return ""
    return "about the same step time" if ratio == 1 else f"roughly {ratio:g}x the step time"


def outcome(plan: Answer, given: Answer) -> str:
    """As in "It then needs 33.1 of 39.4 GiB: same training, roughly 1.3x the step time." """
    same = "same training" if plan["relative_step_time"] is not None else "same outputs"
    traits = [same if plan["keeps_training_math"] else "", pace(plan)]
    told = ", ".join(filter(None, traits))
    return f"needs about {need_of(plan['check'], given)}{': ' if told else ''}{told}."


def changed_files(diff: str) -> list[tuple[str, bool, list[tuple[str, str]]]]:
    """Each file's heading, whether it is new, and the colour and text of its changed lines."""
    files: list[tuple[str, bool, list[tuple[str, str]]]] = []
    is_new, room = False, 0
    for line in diff.splitlines():
        if room == 0 and line.startswith("--- "):
            is_new = line == "--- /dev/null"
        elif room == 0 and line.startswith("+++ "):
            files.append((f"{line[4:]}{', a new file' if is_new else ''}", is_new, []))
        elif room == 0:
            room = sum(int(span.partition(",")[2] or 1) for span in line.split()[1:3])
        else:
            room -= 1
            files[-1][2].append(("green" if line[0] == "+" else "red", f"{line[0]} {line[1:].expandtabs(4)}"))
    return files


def diff_lines(diff: str, terminal: Terminal, verbose: bool) -> list[str]:
    lines = []
    for heading, is_new, changed in changed_files(diff):
        lines.append(f"  {plain(heading)}")
        if verbose or not is_new:
            lines += ["    " + terminal.highlight(plain(line), colour) for colour, line in changed]
    return lines


def steps(edits: Answer, terminal: Terminal) -> list[str]:
    """What no file holds."""
    lines = [f"  export {name}={plain(shlex.quote(value))}" for name, value in edits["variables"].items()]
    if edits["by_hand"]:
        settings = [
            f"remove {key}" if value is None else f"{key}={spelt(value)}" for key, value in edits["by_hand"].items()
        ]
        lines.append(terminal.paragraph(f"Set by hand: {', '.join(settings)}", "  ", "    "))
    return [*lines, terminal.command("  Run:", edits["command"])] if edits["command"] else lines


def remarks(plan: Answer, terminal: Terminal) -> list[str]:
    sentences = [f"Gives up {what}." for what in plan["gives_up"]] + plan["notes"]
    return [terminal.paragraph(sentence, "  ", "    ") for sentence in sentences]


def plan_lines(plan: Answer, given: Answer, lead: str, terminal: Terminal, verbose: bool = False) -> list[str]:
    """A plan with its edits. `lead` is as in "Plan 1"."""
    return [
        terminal.paragraph(f"{lead}: {plan['title']}"),
        terminal.paragraph(f"It then {outcome(plan, given)}", "  ", "    "),
        *diff_lines(plan["diff"], terminal, verbose),
        *steps(plan, terminal),
        *remarks(plan, terminal),
    ]


def brief_lines(plan: Answer, given: Answer, lead: str, terminal: Terminal) -> list[str]:
    changes = " ".join(f"{key}={spelt(value)}" for key, value in plan["changes"].items())
    says_all = all(f"{key}: " in plan["title"] for key in plan["changes"])
    return [
        terminal.paragraph(f"{lead}: {plan['title']}"),
        terminal.paragraph(f"It then {outcome(plan, given)}", "  ", "    "),
        *([] if says_all else [terminal.paragraph(changes, "  ", "    ")]),
        *remarks(plan, terminal),
    ]


def plan_command(arguments: list[str], *more: str) -> str:
    """The user's own words, as a command of `plan`."""
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    pairs = zip(["", *arguments], arguments[:cut], strict=False)
    own = [word for before, word in pairs if before not in OUTPUTS and word.partition("=")[0] not in OUTPUTS]
    return shlex.join(["willfit", "plan", *own, *more, *arguments[cut:]])


def saving_lines(advice: Answer, arguments: list[str], terminal: Terminal) -> list[str]:
    from willfit.edits.saving import usual_target

    written = advice["written"]
    if not written:
        can_save = advice["job_file"] and advice["plans"][0]["diff"]
        command = plan_command(arguments, "--write", usual_target(advice["job_file"]))
        return [terminal.command("Save it:", command)] if can_save else []
    lines = [terminal.paragraph(f"Saved: {' and '.join(written['files'])}."), *steps(written, terminal)]
    for file in written["still_named"]:
        lines.append(terminal.paragraph(f"The job still reads {file}. Put the saved copy in its place.", "  "))
    if not written["confirmed"]:
        warning = "Warning: willfit check of what was saved does not give the plan's answer. Compare it with the plan."
        lines.append(terminal.paragraph(warning, "  ", "    "))
    return lines


def sort_dead_ends(advice: Answer) -> tuple[list[str], list[str], list[tuple[str, str]]]:
    """Plain sentences, changes with their need, and changes that crash, each with its reason."""
    crashing = [line.partition(CRASHES)[::2] for line in advice["not_enough"] if CRASHES in line]
    figures = [line for line in advice["not_enough"] if " -> " in line and CRASHES not in line]
    reasons = [line for line in advice["not_enough"] if " -> " not in line]
    return reasons, figures, crashing


def dead_ends(advice: Answer, terminal: Terminal, with_reasons: bool) -> list[str]:
    reasons, figures, crashing = sort_dead_ends(advice)
    lines = []
    if figures or reasons:
        lines.append("Not enough on their own" if advice["kind"] != "ways" else "These do not fit")
        lines += [terminal.paragraph(line, "  ", "    ") for line in reasons]
        lines += terminal.columns([line for line in figures if not line.endswith(NO_GAIN)])
        if idle := [line.removesuffix(NO_GAIN) for line in figures if line.endswith(NO_GAIN)]:
            lines.append(terminal.paragraph(f"No gain: {'; '.join(idle)}", "  ", "    "))
    if crashing:
        given = advice["given"]
        name = given["job"]["framework"]
        lines.append(
            f"Do not try: these crash this job on {name} {given['versions'].get(name, {}).get('version', '')}".rstrip()
        )
        told = (
            [f"{idea}: {why}" for idea, why in crashing] if with_reasons else [", ".join(idea for idea, _ in crashing)]
        )
        lines += [terminal.paragraph(line, "  ", "    ") for line in told]
    return lines


def miss(advice: Answer, terminal: Terminal) -> list[str]:
    nearest = advice["nearest"]
    if not nearest:
        return ["No settings make it fit."]
    check = nearest["check"]
    if not check["limit"] or (text.has_error(advice["given"]) and not nearest["changes"]):
        return ["No setting that willfit may change mends the error. Mend it first, and plan again."]
    memory = check[check["limit"]]
    over = gib(memory["high_bytes"] - memory["capacity_bytes"])
    need = need_of(check, advice["given"])
    return [
        terminal.paragraph(
            f"No settings make it fit. The best attempt needs about {need}: its range ends {over} GiB over."
        ),
        terminal.paragraph(f"Tried: {nearest['title']}", "  ", "    "),
    ]


def first_fix(advice: Answer, arguments: list[str], terminal: Terminal) -> list[str]:
    """For the report of `check`."""
    if advice["kind"] != "fix":
        return []
    if not advice["plans"]:
        return [miss(advice, terminal)[0], "What else would do: willfit plan, with the same arguments"]
    lines = plan_lines(advice["plans"][0], advice["given"], "First fix", terminal)
    lines += saving_lines(advice, arguments, terminal) or ["More plans: willfit plan, with the same arguments"]
    return lines + [terminal.paragraph(f"Or: {line}") for line in advice["otherwise"]]


def fixes(advice: Answer, arguments: list[str], terminal: Terminal, verbose: bool) -> list[list[str]]:
    given = advice["given"]
    plans = [plan for plan in advice["plans"] if plan["changes"]]
    if not advice["plans"]:
        return [miss(advice, terminal)]
    if not plans:
        spills = text.with_code(given, "layers-on-cpu")
        reason = "No settings bring all of it onto the GPU" if spills else "The spare memory buys nothing faster"
        return [[f"{reason}. Run it as it is.", *saving_lines(advice, arguments, terminal)]]
    word = "Plan" if advice["kind"] == "fix" else "With the spare memory, plan"
    # Once it is saved, what is left to do is said of the saved files.
    first = plans[0] | ({"command": None, "variables": {}, "by_hand": {}} if advice["written"] else {})
    sections = [plan_lines(first, given, f"{word} 1", terminal, verbose) + saving_lines(advice, arguments, terminal)]
    for number, plan in enumerate(plans[1:], 2):
        lead = f"Plan {number}"
        sections.append(
            plan_lines(plan, given, lead, terminal, True) if verbose else brief_lines(plan, given, lead, terminal)
        )
    return sections


def table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(plain(cell).rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]


def combinations(advice: Answer, arguments: list[str], terminal: Terminal) -> list[list[str]]:
    costs = [terminal.paragraph(line, "  ", "    ") for line in advice["costs"]]
    if not advice["plans"]:
        return [miss(advice, terminal), costs]
    names = list(advice["plans"][0]["changes"])
    rows = [
        [*(spelt(plan["changes"].get(name)) for name in names), gib(best_need(plan["check"]["gpu"]))]
        for plan in advice["plans"]
    ]
    capacity = gib(advice["given"]["gpu"]["capacity_bytes"])
    lines = ["The largest that fit", *table([[*names, f"GiB of {capacity}"], *rows])]
    first = advice["plans"][0]
    about_first = ["For the first row", *costs, *remarks(first, terminal), *steps(first, terminal)]
    return [lines, about_first + saving_lines(advice, arguments, terminal)]


def ways(advice: Answer, arguments: list[str], terminal: Terminal) -> list[list[str]]:
    given = advice["given"]
    model, gpu = given["model"], given["gpu"]
    heading = f"{model['name']}, {model['parameters'] / 1e9:.1f}B parameters, on the {gpu['name']}"
    sections = [[terminal.paragraph(f"{heading}: {'these ways fit' if advice['plans'] else 'no way fits'}.")]]
    for plan in advice["plans"]:
        title = terminal.paragraph(f"{plan['title']}: about {need_of(plan['check'], plan['check'])}")
        sections.append(
            [title, *diff_lines(plan["diff"], terminal, False), *steps(plan, terminal), *remarks(plan, terminal)]
        )
    return [*sections, saving_lines(advice, arguments, terminal) if advice["written"] else []]


def closing(advice: Answer, terminal: Terminal, verbose: bool) -> list[str]:
    """What the first plan rests on."""
    check = advice["plans"][0]["check"] if advice["plans"] else advice["given"]
    if advice["kind"] == "ways" and not verbose:
        return ["For the details of a way: willfit check, with its command after --"]
    lines = [f"Assumed: {assumption}" for assumption in check["assumptions"]]
    lines += [f"Not modelled: {setting}" for setting in check["unmodelled"]]
    lines.append(f"Basis: {text.BASES[check['basis']]}.")
    if not check["host"]["capacity_bytes"]:
        lines.append(f"Not checked: host RAM, about {gib(check['host']['peak_bytes'])} GiB (add --host-ram).")
    return [terminal.paragraph(line) for line in lines]


def plan_report(advice: Answer, arguments: list[str], terminal: Terminal, verbose: bool = False) -> str:
    given = advice["given"]
    if advice["kind"] == "ways":
        sections = ways(advice, arguments, terminal)
    else:
        leading = text.with_code(given, given["why"] or "layers-on-cpu")
        causes = [("Why", leading)] if leading else []
        causes += [("Error", each) for each in given["findings"] if each["severity"] == "error" and each is not leading]
        sections = [
            [text.headline(given, terminal), *(text.in_full(each, label, terminal)[0] for label, each in causes)],
            text.data_section(given, terminal),
        ]
        is_table = advice["kind"] == "vary"
        sections += (
            combinations(advice, arguments, terminal) if is_table else fixes(advice, arguments, terminal, verbose)
        )
    otherwise = [terminal.paragraph(line, "  ", "    ") for line in advice["otherwise"]]
    sections += [
        ["Beyond settings", *otherwise] if otherwise else [],
        dead_ends(advice, terminal, with_reasons=True),
        closing(advice, terminal, verbose),
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)


def check_report(advice: Answer, arguments: list[str], terminal: Terminal, verbose: bool = False) -> str:
    """The report of `check`, with the first fix and what is not enough."""
    fix = first_fix(advice, arguments, terminal)
    return text.check_report(advice["given"], terminal, verbose, fix, dead_ends(advice, terminal, verbose))
