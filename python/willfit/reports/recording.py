"""The text report of what a job used on one node."""

from typing import Any

from willfit.reports.terminal import Terminal, plain
from willfit.reports.text import BAR_WIDTH, GIB, Answer

LIMITS = {"cgroup": "its cgroup allows", "machine": "the machine has", "option": "--host-ram allows"}
PARTS = {
    "ranks": "Ranks",
    "workers": "Data workers",
    "others": "Other processes",
    "shared": "Shared memory",
}


def size(count: int) -> str:
    return f"{count / GIB:,.2f} GiB" if count >= GIB else f"{count / 2**20:,.0f} MiB"


def headline(node: Answer) -> str:
    ending = "The recording is cut off" if node["outcome"] == "cut off" else f"The job ended, {node['outcome']},"
    if not node["host"]["peak_bytes"] and not node["gpus"]:
        return f"{ending} before its first sample."
    peaks = [f"{size(node['host']['peak_bytes'])} of RAM"]
    if node["gpus"]:
        fullest = max(node["gpus"], key=lambda gpu: gpu["peak_job_bytes"])
        peaks.insert(0, f"{size(fullest['peak_job_bytes'])} on GPU {fullest['index']}")
    return f"{ending} after {node['duration']}. At most it held {' and '.join(peaks)}."


def gpu_table(node: Answer) -> list[str]:
    def row(name: str, figures: Answer, keys: tuple[str, ...], note: str) -> str:
        cells = "".join(f"{figures[key] / GIB:>11,.2f}" if figures.get(key) else f"{'-':>11}" for key in keys)
        return f"  {name:<10}{cells}  {note}".rstrip()

    keys = ("peak_allocated_bytes", "peak_reserved_bytes", "peak_job_bytes", "other_programs", "capacity_bytes")
    lines = ["Peaks on each GPU, in GiB", f"{'':12}  allocated   reserved  whole job     others   capacity"]
    lines += [row(f"GPU {gpu['index']}", gpu | gpu["parts"], keys, plain(gpu["name"])) for gpu in node["gpus"]]
    if node["predicted"]:
        lines.append(row("Predicted", node["predicted"], keys[:3], ""))
    return lines if node["gpus"] else []


def host_table(node: Answer) -> list[str]:
    host = node["host"]
    parts: dict[str, Any] = host["parts"]
    counts = {"ranks": host["ranks"], "workers": host["workers"]}
    has = f"; {LIMITS.get(host['limited_by'], 'the limit is')} {size(host['capacity_bytes'] or 0)}"
    lines = [f"RAM at its peak{has if host['capacity_bytes'] else ''}"]
    for part, name in (PARTS | ({"ranks": "Main process"} if host["ranks"] == 1 else {})).items():
        if parts[part] >= 2**19:
            bar = "#" * round(BAR_WIDTH * parts[part] / max(parts.values()))
            each = f"{counts[part]} x {size(parts[part] // counts[part])}" if counts.get(part, 0) > 1 else ""
            lines.append(f"  {name:<16}{size(parts[part]):>13}  {bar:<{BAR_WIDTH}}  {each}".rstrip())
    beside = [
        ("Predicted", node["predicted"]["host_peak_bytes"] if node["predicted"] else 0, "in all"),
        ("Swapped out", host["swap_bytes"], "not counted"),
        ("Mapped files", host["file_bytes"], "not counted: the kernel can drop them"),
    ]
    if shm := node["shm"]:
        beside.append(("/dev/shm", shm["parts"]["job"], f"at its own peak, of {size(shm['capacity_bytes'])}"))
    lines += [f"  {name:<16}{size(count):>13}  {note}" for name, count, note in beside if count >= 2**20]
    return lines if host["peak_bytes"] >= 2**19 else []


def node_sections(nodes: list[Answer], terminal: Terminal, verbose: bool) -> list[list[str]]:
    """For `why`, whose evidence tells of growth. The first node is shown in full, and the others in a line each."""
    sections = []
    for node in nodes if verbose else nodes[:1]:
        sections += [[terminal.paragraph(f"{node['node']}: {headline(node)}")], gpu_table(node), host_table(node)]
        sections.append([terminal.paragraph(note) for note in node["notes"]])
    others = [] if verbose else [terminal.paragraph(f"{node['node']}: {headline(node)}") for node in nodes[1:]]
    return [*sections, others]


def recording_report(node: Answer, terminal: Terminal, shows_growth: bool = True) -> str:
    remarks = [rise["message"] for rise in node["growth"] if shows_growth] + node["notes"]
    remarks += [f"Recorded in {name}" for name in node["files"]]
    sections = [
        [terminal.paragraph(f"willfit: {headline(node)}")],
        gpu_table(node),
        host_table(node),
        [terminal.paragraph(remark) for remark in remarks],
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)
