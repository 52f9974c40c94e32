"""The text report of `check`: the answer first, then its cause and fix, where the memory goes, and what was assumed."""

from collections.abc import Sequence
from typing import Any

from willfit.reports import data
from willfit.reports.terminal import Terminal, plain

Answer = dict[str, Any]

GIB = 2**30
DOCKER_SHM = 64 * 2**20  # a need well below the smallest /dev/shm in use is not worth a line
BAR_WIDTH = 20
HEADLINES = {"fits": ("FITS", "green"), "tight": ("TIGHT", "yellow"), "oom": ("WILL NOT FIT", "red")}
PHASES = {
    "load": "while the model loads",
    "profile": "while the engine profiles",
    "capture": "while the engine captures its graphs",
    "resume": "while resuming",
    "data": "as the data loaders start",
    "wake": "as the engine wakes",
    "rollout": "while completions are generated",
    "score": "while completions are scored",
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer step",
    "eval": "in evaluation",
    "save": "while saving",
    "merge": "while merging the adapter",
    "prefill": "while the prompt is read",
    "decode": "while tokens are generated",
    "serve": "while serving",
}
PARTS = {
    "weight_copies": "Weight copies",
    "kv_cache": "KV cache",
    "communication": "Collectives",
    "graphs": "CUDA graphs",
    "workers": "Data workers",
}
BASES = {
    "measured": "this kind of job matches runs on real cards",
    "traced": "this kind of job matches the real framework, traced without a GPU",
    "source": "part of this job was only read from the framework's source, so the range is wider",
    "approximate": "the architecture is not known and a Llama of its shapes stands in, so the range is wide",
}


def gib(size: int) -> str:
    return f"{size / GIB:,.1f}"


def part_name(part: str) -> str:
    return PARTS.get(part, part.replace("_", " ").capitalize())


def best_need(gpu: Answer) -> int:
    return int(gpu["capacity_bytes"] - gpu["headroom_bytes"])


def needs(low: int, best: int, high: int) -> str:
    return f"about {gib(best)} GiB ({gib(low)} to {gib(high)})"


def fullest_stage(gpu: Answer) -> Answer | None:
    return next((stage for stage in gpu["stages"] if stage["fullest"]), None)


def gpu_sentence(answer: Answer) -> str:
    gpu = answer["gpu"]
    need, capacity = needs(gpu["low_bytes"], best_need(gpu), gpu["high_bytes"]), gib(gpu["capacity_bytes"])
    card = "card" if gpu["name"].lower().endswith(("gib", "mib")) else gpu["name"]  # one given only by its capacity
    if unified := answer["unified"]:
        who = "each machine" if answer["job"]["ranks"] > 1 else "the job"
        if unified["gpu_limit_bytes"]:
            return (
                f"{who} needs {need}, and the GPU may use {capacity} of the {card}'s {gib(unified['capacity_bytes'])}."
            )
        return f"{who} needs {need} for card and host together, and the {card} has {capacity}."
    if stage := fullest_stage(gpu):
        return f"each GPU of the fullest stage, {stage['first']}, needs {need}, and the {card} has {capacity}."
    if gpu["index"] is not None:
        return f"the fullest card, GPU {gpu['index']}, needs {need}, and that {card} has {capacity}."
    who = "each GPU" if answer["job"]["ranks"] > 1 else "the job"
    if gpu["need_parts"]:
        cards = "cards" if answer["job"]["ranks"] > 1 else "a card"
        return f"the engine needs {cards} of {need}, and the {card} has {capacity}."
    return f"{who} needs {need}, and the {card} has {capacity}."


def host_sentence(answer: Answer) -> str:
    host = answer["host"]
    need = needs(host["low_bytes"], host["peak_bytes"], host["high_bytes"])
    return f"a node needs {need} of RAM, and has {gib(host['capacity_bytes'])}."


def small_size(size: int) -> str:
    return f"{gib(size)} GiB" if size >= GIB else f"{size / 2**20:,.0f} MiB"


def shm_sentence(answer: Answer) -> str:
    shm = answer["shm"]
    low, high = small_size(shm["low_bytes"]), small_size(shm["high_bytes"])
    need = f"{low} to {high}" if shm["low_bytes"] >= 2**20 and low != high else f"up to {high}"
    return f"a node needs {need} of /dev/shm, and has {small_size(shm['capacity_bytes'])}."


SENTENCES = {"gpu": gpu_sentence, "host": host_sentence, "shm": shm_sentence}


def has_error(answer: Answer) -> bool:
    return any(finding["severity"] == "error" for finding in answer["findings"])


def with_code(answer: Answer, code: str | None) -> Answer | None:
    return next((finding for finding in answer["findings"] if finding["code"] == code), None)


def verdict_of(answer: Answer) -> tuple[str, str, str]:
    """The headline's word, its colour, and the sentence after it."""
    word, colour = HEADLINES[answer["verdict"]]
    limit = answer["limit"] or "gpu"
    sentence = SENTENCES[limit](answer)
    if limit == "gpu" and with_code(answer, "windows-spill"):
        sentence += " Under Windows it may crawl instead of failing."
    elif answer["verdict"] == "oom" and answer[limit].get("failing_phase"):
        sentence += f" It fails {PHASES[answer[limit]['failing_phase']]}."
    elif answer["verdict"] == "tight":
        sentence += " It may run or fail."
    if answer["verdict"] == "fits" and with_code(answer, "layers-on-cpu"):
        word, colour = "FITS, PARTLY ON THE CPU", "yellow"
    if answer["verdict"] == "fits" and has_error(answer):
        word, colour = "FITS, BUT WILL NOT RUN", "red"
    return word, colour, sentence


def headline(answer: Answer, terminal: Terminal) -> str:
    word, colour, sentence = verdict_of(answer)
    return terminal.paragraph(f"{word}: {sentence}").replace(word, terminal.highlight(word, colour), 1)


def place(finding: Answer) -> str:
    return "" if finding["where"] in (None, "the command", "--set") else str(finding["where"])


def in_full(finding: Answer, label: str, terminal: Terminal) -> list[str]:
    where = f" ({place(finding)})" if place(finding) else ""
    message = f"{label}{where}: {finding['message']} [{finding['code']}]"
    return [terminal.paragraph(message), terminal.paragraph(finding["fix"], "Fix: ", "     ")]


def cause(answer: Answer, leading: Answer | None, terminal: Terminal) -> list[str]:
    if leading:
        return in_full(leading, "Why", terminal)
    if answer["limit"] != "gpu":
        return []
    parts = answer["gpu"]["parts"]
    part = max(parts, key=parts.get)
    return [terminal.paragraph(f"The largest part is {part_name(part).lower()}, {gib(parts[part])} GiB.")]


def further_limits(answer: Answer, terminal: Terminal) -> list[str]:
    """A full card must not hide a full node."""
    return [terminal.paragraph(f"Besides, {SENTENCES[limit](answer)}") for limit in answer["limits"][1:]]


def bars(title: str, rows: list[tuple[str, int, str]], terminal: Terminal) -> list[str]:
    largest = max(size for _, size, _ in rows)
    lines = [f"{title}, in GiB"]
    for name, size, note in rows:
        if size >= max(min(GIB, largest) / 20, largest / 500):
            line = f"  {name:<15}{gib(size):>7}  {'#' * round(BAR_WIDTH * size / largest):<{BAR_WIDTH}}"
            fits_beside = len(line) + 2 + len(note) <= terminal.width
            lines.append(f"{line}  {note}".rstrip() if fits_beside else f"{line.rstrip()}\n    {note}".rstrip())
    return lines


def gpu_rows(answer: Answer) -> tuple[str, list[tuple[str, int, str]]]:
    """A title, and the name, size and note of each part of the need."""
    gpu = answer["gpu"]
    if gpu["need_parts"]:
        title = "That need on each GPU" if answer["job"]["ranks"] > 1 else "That need"
        return title, [(part["name"], part["bytes"], part["note"]) for part in gpu["need_parts"]]
    rows = [(part_name(part), size, gpu["part_notes"][part]) for part, size in gpu["parts"].items() if size]
    rows.sort(key=lambda row: -row[1])
    # The rest of the need, so that the column adds up to the headline's figure.
    outside = gpu["context_bytes"] + gpu["nccl_bytes"]
    host_share = answer["unified"]["host_share_bytes"] if answer["unified"] else 0
    unused = best_need(gpu) - gpu["peak_allocated_bytes"] - outside - gpu["in_use_bytes"] - host_share
    rows += [
        ("Fragmentation", unused, "reserved, and in pieces too small to use"),
        ("CUDA and NCCL" if gpu["nccl_bytes"] else "CUDA context", outside, ""),
        *([("Host", host_share, "what the job holds in RAM, which is the same memory")] if host_share else []),
        ("Other programs", gpu["in_use_bytes"], ""),
    ]
    where = "On each GPU at" if answer["job"]["ranks"] > 1 else "At"
    if stage := fullest_stage(gpu):
        where = f"On stage {stage['first']} at"
    return f"{where} the peak, {PHASES[gpu['peak_phase']]}", rows


def stage_table(answer: Answer) -> list[str]:
    """Like stages in a row share a line, with the figures of the first and fullest of them."""
    lines = []
    for stage in answer["gpu"]["stages"]:
        name = f"{stage['first']} to {stage['last']}" if stage["last"] > stage["first"] else stage["first"]
        peak, state = stage["peak_allocated_bytes"], stage["state_bytes"]
        figures = f"{stage['layers']:>6}{stage['in_flight']:>11}{gib(state):>8}{gib(peak - state):>13}{gib(peak):>8}"
        lines.append(f"  {name:<9}{figures}{'  fullest' if stage['fullest'] else ''}")
    rest = "activations" if answer["gpu"]["peak_phase"] in ("forward", "backward") else "temporaries"
    heading = ["Pipeline stages, in GiB", f"  stage    layers  in flight   state  {rest}    peak"]
    return heading + lines if lines else []


def host_table(answer: Answer, terminal: Terminal) -> list[str]:
    host = answer["host"]
    rows = [(part_name(part), size, host["part_notes"].get(part, "")) for part, size in host["parts"].items()]
    rows.sort(key=lambda row: -row[1])
    lines = bars(f"In a node's RAM at its peak, {PHASES[host['peak_phase']]}", rows, terminal)
    if files := host["page_cache_bytes"]:
        apart = f"Not counted: page cache, for up to {small_size(files)} of files. The kernel drops it as needed."
        lines.append(terminal.paragraph(apart, "  "))
    return lines


def other_findings(findings: list[Answer], terminal: Terminal) -> list[str]:
    lines = [
        terminal.paragraph(
            f"{place(finding)}  {finding['message']} {finding['fix']} [{finding['code']}]".strip(), "  ", "    "
        )
        for finding in findings
    ]
    return ["Also", *lines] if lines else []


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
    host = answer["host"]
    if host["capacity_bytes"]:
        same = "the same " if answer["unified"] else ""
        last = f"Host RAM: about {gib(host['peak_bytes'])} of {same}{gib(host['capacity_bytes'])} GiB."
    else:
        last = f"Not checked: host RAM, about {gib(host['peak_bytes'])} GiB (add --host-ram)."
    shm = answer["shm"]
    if shm["peak_bytes"] >= DOCKER_SHM / 2 and "shm" not in answer["limits"]:
        room = f"of {small_size(shm['capacity_bytes'])}" if shm["capacity_bytes"] else "(add --shm)"
        lines.append(
            f"{'' if shm['capacity_bytes'] else 'Not checked: '}/dev/shm, about {small_size(shm['peak_bytes'])} {room}."
        )
    lines.append(last + ("" if verbose else " More: --verbose, or willfit explain CODE"))
    return [terminal.paragraph(line) for line in lines]


def shorter_rows(answer: Answer) -> list[str]:
    if answer["limit"] != "gpu" or answer["fits_up_to_tokens"] is None:
        return []
    tokens = answer["fits_up_to_tokens"]
    if answer["job"]["serves"]:
        # The leading finding's fix names a context that is enough.
        return [f"A context of up to {tokens:,} tokens would fit."] if tokens and not answer["why"] else []
    rows = "prompts" if answer["job"]["generates"] else "rows"
    if tokens:
        return [f"As it is, {rows} of up to {tokens:,} tokens would fit."]
    return [f"Shorter {rows} would not {'make it safe' if answer['verdict'] == 'tight' else 'be enough'}."]


def data_section(answer: Answer | None, terminal: Terminal) -> list[str]:
    if not answer or not answer["data"]:
        return []
    lines = [terminal.paragraph(sentence, "  ", "    ") for sentence in data.sentences(answer)]
    return [terminal.paragraph(data.title(answer["data"])), *lines]


def check_report(
    answer: Answer, terminal: Terminal, verbose: bool = False, fix: Sequence[str] = (), dead_ends: Sequence[str] = ()
) -> str:
    """`fix` and `dead_ends` are lines from `plan`."""
    errors = [finding for finding in answer["findings"] if finding["severity"] == "error"]
    leading = with_code(answer, answer["why"] or "layers-on-cpu")
    rest = [finding for finding in answer["findings"] if finding not in errors and finding is not leading]
    outlook = [terminal.paragraph(answer["job"]["outlook"])] if answer["job"]["outlook"] else []
    sections = [
        [headline(answer, terminal), *outlook, *cause(answer, leading, terminal), *shorter_rows(answer)],
        further_limits(answer, terminal),
        [line for finding in errors for line in in_full(finding, "Error", terminal)],
        data_section(answer, terminal),
        fix,
        host_table(answer, terminal) if "host" in answer["limits"] or verbose else [],
        bars(*gpu_rows(answer), terminal) if answer["gpu"]["peak_allocated_bytes"] else [],
        stage_table(answer),
        dead_ends,
        other_findings(rest, terminal),
        *(details(answer, terminal) if verbose else []),
        footer(answer, terminal, verbose),
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)
