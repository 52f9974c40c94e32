"""The text report of `check`: the answer first, then its cause and fix, where the memory goes, and what was assumed."""

from typing import Any

from willfit.reports.terminal import Terminal, plain

Answer = dict[str, Any]

GIB = 2**30
BAR_WIDTH = 20
HEADLINES = {"fits": ("FITS", "green"), "tight": ("TIGHT", "yellow"), "oom": ("WILL NOT FIT", "red")}
PHASES = {
    "load": "while the model loads",
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer step",
    "eval": "in evaluation",
    "save": "while saving",
}
PARTS = {"weight_copies": "Weight copies", "kv_cache": "KV cache"}
BASES = {
    "measured": "this kind of job matches runs on real cards",
    "traced": "this kind of job matches the real framework, traced without a GPU",
    "source": "part of this job was only read from the framework's source, so the range is wider",
}


def gib(size: int) -> str:
    return f"{size / GIB:,.1f}"


def part_name(part: str) -> str:
    return PARTS.get(part, part.capitalize())


def best_need(gpu: Answer) -> int:
    return int(gpu["capacity_bytes"] - gpu["headroom_bytes"])


def headline(answer: Answer, terminal: Terminal) -> str:
    gpu = answer["gpu"]
    word, colour = HEADLINES[answer["verdict"]]
    need = f"about {gib(best_need(gpu))} GiB ({gib(gpu['low_bytes'])} to {gib(gpu['high_bytes'])})"
    sentence = f"the job needs {need}, and the {gpu['name']} has {gib(gpu['capacity_bytes'])}."
    if answer["verdict"] == "oom" and gpu["failing_phase"]:
        sentence += f" It fails {PHASES[gpu['failing_phase']]}."
    elif answer["verdict"] == "tight":
        sentence += " It may run or fail."
    if answer["verdict"] == "fits" and any(finding["severity"] == "error" for finding in answer["findings"]):
        word, colour = "FITS, BUT WILL NOT RUN", "red"
    return terminal.paragraph(f"{word}: {sentence}").replace(word, terminal.highlight(word, colour), 1)


def cause(answer: Answer, terminal: Terminal) -> list[str]:
    gpu = answer["gpu"]
    if answer["verdict"] == "fits":
        return []
    part = max(gpu["parts"], key=gpu["parts"].get)
    tokens = answer["fits_up_to_tokens"]
    largest = f"The largest part is {part_name(part).lower()}, {gib(gpu['parts'][part])} GiB."
    length = f"Rows of up to {tokens:,} tokens would fit." if tokens else "Shorter rows would not be enough."
    return [terminal.paragraph(f"{largest} {length}")]


def findings(answer: Answer, terminal: Terminal, severities: set[str]) -> list[str]:
    lines = []
    for finding in answer["findings"]:
        if finding["severity"] in severities:
            place = f" ({finding['where']})" if finding["where"] not in (None, "the command", "--set") else ""
            message = f"{finding['severity'].capitalize()}{place}: {finding['message']} [{finding['code']}]"
            lines += [terminal.paragraph(message), terminal.paragraph(finding["fix"], "  Fix: ", "       ")]
    return lines


def parts_table(answer: Answer, terminal: Terminal) -> list[str]:
    gpu = answer["gpu"]
    rows = [(part_name(part), size, gpu["part_notes"][part]) for part, size in gpu["parts"].items() if size]
    rows.sort(key=lambda row: -row[1])
    # The rest of the need, so that the column adds up to the headline's figure.
    unused = best_need(gpu) - gpu["peak_allocated_bytes"] - gpu["context_bytes"] - gpu["in_use_bytes"]
    rows += [
        ("Fragmentation", unused, "reserved, and in pieces too small to use"),
        ("CUDA context", gpu["context_bytes"], ""),
        ("Other programs", gpu["in_use_bytes"], ""),
    ]
    largest = max(size for _, size, _ in rows)
    title = f"At the peak, {PHASES[gpu['peak_phase']]}"
    lines = [title, f"{'GiB':>24}"]
    for name, size, note in rows:
        if size >= min(GIB, largest) / 20:
            line = f"  {name:<15}{gib(size):>7}  {'#' * round(BAR_WIDTH * size / largest):<{BAR_WIDTH}}"
            fits_beside = len(line) + 2 + len(note) <= terminal.width
            lines.append(f"{line}  {note}".rstrip() if fits_beside else f"{line.rstrip()}\n    {note}".rstrip())
    return lines


def details(answer: Answer, terminal: Terminal) -> list[list[str]]:
    gpu = answer["gpu"]
    tensors = ["Largest tensors at the peak, in GiB"] + [
        f"  {tensor['bytes'] / GIB:8.2f}  {tensor['count']:>4} x {tensor['shape']} {tensor['dtype']}  "
        f"{plain(tensor['name'])}"
        for tensor in gpu["tensors"]
    ]
    phases = ["Highest allocated in each phase, in GiB"]
    phases += [f"  {size / GIB:8.2f}  {phase}" for phase, size in gpu["phases"].items()]
    readings = [
        "What the tools would show, in GiB",
        f"  {gpu['peak_allocated_bytes'] / GIB:8.2f}  torch.cuda.max_memory_allocated()",
        f"  {gpu['peak_reserved_bytes'] / GIB:8.2f}  torch.cuda.max_memory_reserved()",
        f"  {gpu['peak_total_bytes'] / GIB:8.2f}  nvidia-smi",
    ]
    evidence = ["Evidence"]
    for basis in BASES:
        if paths := [path for path, found in answer["evidence"].items() if found == basis]:
            evidence.append(terminal.paragraph(", ".join(paths), f"  {basis + ':':<10}", " " * 12))
    return [tensors, phases, readings, evidence]


def footer(answer: Answer, terminal: Terminal, verbose: bool) -> list[str]:
    lines = [f"Job: {answer['model']['name']}: {answer['job']['summary']}."]
    lines += [f"Assumed: {assumption}" for assumption in answer["assumptions"]]
    lines += [f"Not modelled: {setting}" for setting in answer["unmodelled"]]
    lines.append(f"Basis: {BASES[answer['basis']]}.")
    lines.append("Not checked: host RAM." + ("" if verbose else " Tensors, phases and evidence: --verbose"))
    return [terminal.paragraph(line) for line in lines]


def check_report(answer: Answer, terminal: Terminal, verbose: bool = False) -> str:
    sections = [
        [headline(answer, terminal), *cause(answer, terminal)],
        findings(answer, terminal, {"error", "warning"}),
        parts_table(answer, terminal),
        findings(answer, terminal, {"note"}),
        *(details(answer, terminal) if verbose else []),
        footer(answer, terminal, verbose),
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)
