"""The parts of a page that show one answer of `check`."""

from willfit.reports import data, text
from willfit.reports.page import widgets
from willfit.reports.page.explorer import STACKING
from willfit.reports.page.markup import Content, Html, tag
from willfit.reports.page.widgets import UNWRAPPED, Cell, Share, card, count_cell, size_cell
from willfit.reports.text import PHASES, Answer

# The rows of a need that are not parts of the tensors, and so have no key in the JSON.
KEYS = {
    **{name: part for part, name in text.PARTS.items()},
    "CUDA context": "context",
    "CUDA and NCCL": "context",
    "Other programs": "other_programs",
}
BOTTOM_UP = ["other_programs", "context", *STACKING.split()]
WITHOUT_TORCH = ("llama.cpp", "ollama")
MEMORIES = {"host": "RAM of a node", "shm": "/dev/shm"}


def gpu_shares(answer: Answer) -> list[Share]:
    return [Share(KEYS.get(name, name.lower()), name, size, note) for name, size, note in text.gpu_rows(answer)[1]]


def shares_of(memory: Answer) -> list[Share]:
    notes = memory.get("part_notes", {})
    shares = [Share(part, text.part_name(part), size, notes.get(part, "")) for part, size in memory["parts"].items()]
    return sorted(shares, key=lambda share: -share.size)


def gauges(answer: Answer, limits: list[str]) -> list[Html]:
    """The card's, and one for each of these limits."""
    gpu = answer["gpu"]
    order = {key: place for place, key in enumerate(BOTTOM_UP)}
    stacked = sorted(gpu_shares(answer), key=lambda share: order.get(share.key, len(order)))
    memories = [(answer[limit], shares_of(answer[limit]), name) for limit, name in MEMORIES.items() if limit in limits]
    if gpu["peak_allocated_bytes"]:
        memories.insert(0 if answer["limit"] in ("gpu", None) else len(memories), (gpu, stacked, gpu["name"]))
    return [
        widgets.gauge(shares, memory["low_bytes"], memory["high_bytes"], memory["capacity_bytes"], name)
        for memory, shares, name in memories
    ]


def causes(answer: Answer) -> list[tuple[str, Answer]]:
    """The findings that belong with the verdict, each with its label."""
    leading = text.with_code(answer, answer["why"] or "layers-on-cpu")
    errors = [found for found in answer["findings"] if found["severity"] == "error" and found is not leading]
    return [*([("Why", leading)] if leading else []), *(("Error", found) for found in errors)]


def heading(answer: Answer) -> tuple[str, str, str]:
    word, tone, lead = text.verdict_of(answer)
    return widgets.without_shouting(word), tone, widgets.sentence(lead)


def verdict(answer: Answer) -> Html:
    found = [widgets.finding(each, label) for label, each in causes(answer)]
    lines = [
        answer["job"]["outlook"],
        *([] if found else text.cause(answer, None, UNWRAPPED)),
        *text.shorter_rows(answer),
    ]
    return widgets.verdict(
        *heading(answer),
        gauges(answer, answer["limits"]),
        found,
        widgets.paragraphs(lines),
    )


def is_host_bound(answer: Answer) -> bool:
    return answer["limit"] in MEMORIES


def gpu_card(answer: Answer) -> Html | None:
    if not answer["gpu"]["peak_allocated_bytes"]:
        return None
    title = "What the engine needs" if answer["gpu"]["need_parts"] else text.gpu_rows(answer)[0]
    return card(title, widgets.bars(gpu_shares(answer)))


def host_card(answer: Answer) -> Html | None:
    host, shm = answer["host"], answer["shm"]

    def against_capacity(memory: Answer, name: str, option: str) -> str:
        need = f"{name}: about {widgets.size_of(memory['peak_bytes'])}"
        capacity = memory["capacity_bytes"]
        return f"{need} of {widgets.size_of(capacity)}." if capacity else f"{need}, not checked (add {option})."

    totals = [against_capacity(host, "RAM", "--host-ram")]
    totals += [against_capacity(shm, "/dev/shm", "--shm")] if shm["peak_bytes"] else []
    title = f"In a node's RAM at its peak, {PHASES[host['peak_phase']]}"
    return card(title, widgets.bars(shares_of(host)), tag("p.muted", " ".join(totals)))


def readings_card(answer: Answer) -> Html | None:
    gpu = answer["gpu"]
    tools = {
        "torch.cuda.max_memory_allocated()": "peak_allocated_bytes",
        "torch.cuda.max_memory_reserved()": "peak_reserved_bytes",
        "nvidia-smi": "peak_total_bytes",
    }
    if answer["job"]["framework"] in WITHOUT_TORCH:
        tools = {"nvidia-smi": "peak_total_bytes"}
    rows: list[list[Cell]] = [[tag("code", tool), size_cell(gpu[key])] for tool, key in tools.items()]
    phases: list[list[Cell]] = [[phase, size_cell(size)] for phase, size in gpu["phases"].items()]
    return card(
        "What the tools would show",
        widgets.table(["Reading", "Peak"], rows),
        tag("details", tag("summary", "Phase by phase"), widgets.table(["Phase", "Highest allocated"], phases)),
    )


def stage_card(answer: Answer) -> Html | None:
    def row(stage: Answer) -> list[Cell]:
        name = f"{stage['first']} to {stage['last']}" if stage["last"] > stage["first"] else str(stage["first"])
        peak, state = stage["peak_allocated_bytes"], stage["state_bytes"]
        counts = map(count_cell, (stage["layers"], stage["in_flight"]))
        return [
            [name, tag("small", "fullest") if stage["fullest"] else None],
            *counts,
            *map(size_cell, (state, peak - state, peak)),
        ]

    headings = ["Stage", "Layers", "In flight", "State", "Activations", "Peak"]
    return card("Pipeline stages", widgets.table(headings, [row(stage) for stage in answer["gpu"]["stages"]]))


def data_card(answer: Answer) -> Html | None:
    return card(data.title(answer["data"]), widgets.points(data.sentences(answer))) if answer["data"] else None


def other_findings(answer: Answer) -> Html | None:
    shown = [found for _, found in causes(answer)]
    return card("Also", *(widgets.finding(found) for found in answer["findings"] if found not in shown))


def grounds(answer: Answer) -> Html | None:
    """What the answer rests on."""
    lines = [["Job", f"{answer['model']['name']}: {answer['job']['summary']}."]]
    lines += [["Assumed", assumption] for assumption in answer["assumptions"]]
    lines += [["Not modelled", setting] for setting in answer["unmodelled"]]
    lines.append(["Basis", f"{widgets.sentence(text.BASES[answer['basis']])}."])
    versions = [f"{name} {found['version']}" for name, found in answer["versions"].items()]
    evidence = widgets.table(["Path", "Evidence"], list(answer["evidence"].items()))
    return card(
        "What this rests on",
        widgets.points([[tag("b", f"{label}: "), line] for label, line in lines]),
        widgets.points(versions, "chips"),
        tag("details", tag("summary", "The evidence for each path"), evidence),
    )


def details(answer: Answer) -> Content:
    beside = tag("div.pile", None if is_host_bound(answer) else host_card(answer), readings_card(answer))
    memory = widgets.columns(gpu_card(answer), beside)
    return [data_card(answer), stage_card(answer), memory, other_findings(answer), grounds(answer)]
