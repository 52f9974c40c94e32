"""The text report of `diff`: what changed, then a column for each run."""

import json
import string

from willfit.reports import recording
from willfit.reports.terminal import Terminal, plain
from willfit.reports.text import GIB, Answer, part_name

MEMORIES = {"gpu": "Fullest GPU", "host": "RAM of the fullest node", "shm": "/dev/shm"}
PARTS = recording.PARTS | {
    "allocated": "Tensors",
    "cached": "Reserved, unused",
    "outside_torch": "Outside torch",
    "other_programs": "Other programs",
    "job": "The job",
}
CELL = 11


def label(position: int) -> str:
    return string.ascii_uppercase[position] if position < 26 else str(position + 1)


def row_name(part: str) -> str:
    return PARTS.get(part) or part_name(part).replace("_", " ")


def describe_run(run: Answer) -> str:
    facts = ["predicted" if run["kind"] == "check" else "measured", run["outcome"]]
    facts += [f"{run[key]} {key}" for key in ("nodes", "ranks") if (run[key] or 0) > 1]
    if run["workers"]:
        facts.append(f"{run['workers']} worker{'s' if run['workers'] > 1 else ''} a node")
    return f"{run['name']} ({', '.join(facts)})"


def memory_table(title: str, memory: Answer | None) -> list[str]:
    if not memory:
        return []
    largest = max(peak or 0 for peak in memory["peak_bytes"])
    unit, unit_name, digits = (GIB, "GiB", 2) if largest >= 2 * GIB else (2**20, "MiB", 0)
    count = len(memory["peak_bytes"])

    def row(name: str, sizes: list[int | None], shows_change: bool = True) -> str:
        cells = ["-" if size is None else f"{size / unit:,.{digits}f}" for size in sizes]
        first, last = sizes[0], sizes[-1]
        if shows_change and first is not None and last is not None and (change := round((last - first) / unit, digits)):
            cells.append(f"{change:+,.{digits}f}")
        return f"  {plain(name):<28}" + "".join(f"{cell:>{CELL}}" for cell in cells)

    headings = [*map(label, range(count)), f"{label(count - 1)} - A"]
    lines = [f"{f'{title}, in {unit_name}':<32}" + "".join(f"{heading:>{CELL}}" for heading in headings)[2:]]
    parts = sorted(memory["parts"].items(), key=lambda part: -max(size or 0 for size in part[1]))
    least = unit / 10**digits / 2
    lines += [row(row_name(part), sizes) for part, sizes in parts if any((size or 0) >= least for size in sizes)]
    lines.append(row("Peak", memory["peak_bytes"]))
    if any(memory["capacity_bytes"]):
        lines.append(row("Capacity", memory["capacity_bytes"], shows_change=False))
    return lines


def as_written(value: object) -> str:
    return "not set" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def differences(title: str, table: dict[str, list[object]], terminal: Terminal) -> list[str]:
    width = min(max(map(len, table), default=0), 40)
    lines = [f"{title} that differ"] if table else []
    for key, values in table.items():
        cells = "   ".join(f"{label(position)}: {as_written(value)}" for position, value in enumerate(values))
        lines.append(terminal.paragraph(f"{key:<{width}}  {cells}", "  ", "      "))
    return lines


def diff_report(answer: Answer, terminal: Terminal) -> str:
    sections = [
        [terminal.paragraph(answer["headline"])],
        [terminal.paragraph(describe_run(run), f"{label(i)}: ", "   ") for i, run in enumerate(answer["runs"])],
        *(memory_table(title, answer[key]) for key, title in MEMORIES.items()),
        differences("Settings", answer["settings"], terminal),
        differences("Versions", answer["versions"], terminal),
        [terminal.paragraph(note) for note in answer["notes"]],
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)
