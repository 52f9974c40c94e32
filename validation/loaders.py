"""Holds willfit's data loaders to the recorded runs of Megatron's real ones."""

import itertools
import json
import struct
from pathlib import Path
from typing import Any, NamedTuple

from validation import loader_runs
from validation.loader_runs import WORKERS, Row
from validation.simulation import OfflineSources, among_files, request_of
from validation.stacks import ROOT, Stack
from willfit import _core

ROWS = ROOT / "validation" / "runs" / "host" / "loaders.jsonl"
MIB = 2**20
TOLERANCE = 0.1
NEXT_TO_NOTHING = 0.05  # of what a spawned worker costs


class Cost(NamedTuple):
    """Of each further worker, from one count of them to the next."""

    version: str
    start: str
    workers: tuple[int, int]
    measured: float
    predicted: float


def load() -> list[Row]:
    return [json.loads(line) for line in ROWS.read_text().splitlines()] if ROWS.exists() else []


def write_index(path: Path, documents: int, tokens: int) -> None:
    """A sparse .idx file of 16-bit tokens that has only its header and its last entry, which is one token long."""
    with path.open("wb") as file:
        file.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, documents, documents + 1))
        start = file.tell()
        file.seek(start + 4 * (documents - 1))
        file.write(struct.pack("<i", 1))
        file.seek(start + 12 * documents - 8)
        file.write(struct.pack("<q", 2 * (tokens - 1)))
        file.truncate(start + 20 * documents + 8)


def predict(row: Row) -> dict[str, Any]:
    """willfit's answer for a Megatron-LM job with the row's data and loader."""
    blend = " ".join(f"{weight} part{i}" for i, weight in enumerate(row["weights"]))
    line = f"""
        --gpus H100-80GB --with megatron-core=={row["megatron-core"]} --set start_method={row["start"]}
        -- python pretrain_gpt.py --num-layers 1 --hidden-size 64 --num-attention-heads 1 --vocab-size 32000 --bf16
        --seq-length {row["sequence_length"]} --max-position-embeddings {row["sequence_length"]}
        --micro-batch-size {row["batch_size"]} --train-samples {row["samples"]} --num-workers {row["workers"]}
        --data-path {blend} --split 1,0,0 {"" if row["masks"] else "--no-create-attention-mask-in-dataloader"}
    """
    with among_files({}):
        for i, tokens in enumerate(row["tokens"]):
            write_index(Path(f"part{i}.idx"), row["documents"], tokens)
        return _core.check(request_of(line.split()), OfflineSources())


def predicted_settled(row: Row) -> int:
    return int(predict(row)["host"]["phases"]["forward"])


def predicted_cache(row: Row) -> int:
    """The index files that Megatron saves are the rest of the page cache, after the data's own."""
    data = sum(42 + 20 * row["documents"] + 2 * tokens for tokens in row["tokens"])
    return int(predict(row)["host"]["page_cache_bytes"] - data)


def costs(rows: list[Row]) -> list[Cost]:
    cached = {(row["megatron-core"], row["start"], row["workers"]): row for row in rows if not row.get("builds")}
    found = []
    for version, start in dict.fromkeys(key[:2] for key in cached):
        for fewer, more in itertools.pairwise(WORKERS):
            before, after = cached[version, start, fewer], cached[version, start, more]
            measured = after["settled_bytes"] - before["settled_bytes"]
            predicted = predicted_settled(after) - predicted_settled(before)
            found.append(Cost(version, start, (fewer, more), measured / (more - fewer), predicted / (more - fewer)))
    return found


def disagreements(found: list[Cost]) -> list[Cost]:
    def agrees(cost: Cost) -> bool:
        if cost.start != "fork":
            return abs(cost.predicted - cost.measured) <= TOLERANCE * cost.measured
        spawned = min(other.measured for other in found if (other.version, other.start) == (cost.version, "spawn"))
        return max(abs(cost.measured), abs(cost.predicted)) <= NEXT_TO_NOTHING * spawned

    return [cost for cost in found if not agrees(cost)]


def table(found: list[Cost]) -> str:
    lines = ["| megatron-core | start method | workers | measured, MiB | predicted, MiB |", "| --- " * 5 + "|"]
    lines += [
        f"| {version} | {start} | {fewer} to {more} | {measured / MIB:.0f} | {predicted / MIB:.0f} |"
        for version, start, (fewer, more), measured, predicted in found
    ]
    return "\n".join(lines)


def record(stack: Stack, version: str) -> None:
    """Measures one release, and replaces its rows."""
    rows = [row for row in load() if row["megatron-core"] != version] + loader_runs.measure(stack, version)
    ROWS.parent.mkdir(exist_ok=True)
    ROWS.write_text("".join(json.dumps(row) + "\n" for row in rows))


def run() -> bool:
    found = costs(load())
    print(table(found))
    return bool(found) and not disagreements(found)
