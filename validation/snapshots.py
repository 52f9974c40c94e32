"""Replays PyTorch memory snapshots through willfit's allocator. Their histories must start with nothing reserved."""

from pathlib import Path
from typing import Any

from willfit import _core
from willfit.inputs.remains import PlainUnpickler

SIGNS = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}


def capacity_of(events: list[dict[str, Any]]) -> int:
    """An out-of-memory event says how much was free beside what was reserved."""
    reserved = 0
    for event in events:
        reserved += SIGNS.get(event["action"], 0) * event["size"]
        if event["action"] == "oom":
            return int(reserved + event["device_free"])
    return 2**50


def replay(path: Path) -> bool:
    """True if every address, every call to the driver and every failure is the recorded one."""
    with path.open("rb") as file:
        snapshot = PlainUnpickler(file).load()
    faithful = []
    for gpu, events in enumerate(snapshot["device_traces"]):
        if not events:
            continue
        streams = list(dict.fromkeys(event["stream"] for event in events))
        expandable = any(event["action"] == "segment_map" for event in events)
        plain = [
            (event["action"], event.get("addr", 0), event["size"], streams.index(event["stream"])) for event in events
        ]
        result = _core.replay(plain, f"expandable_segments:{expandable}", capacity_of(events))
        calls = [SIGNS[event["action"]] * event["size"] for event in events if event["action"] in SIGNS]
        failures = [index for index, event in enumerate(events) if event["action"] == "oom"]
        faithful.append(
            not result["misplaced"] and result["driver_calls"] == calls and result["failed_events"] == failures
        )
        figures = [len(events), sum(size > 0 for size in result["driver_calls"])]
        figures += [result[f"peak_{counter}"] for counter in ("requested", "allocated", "reserved")]
        print(
            f"{path.name} GPU {gpu}: events, segments, requested, allocated, reserved", *figures, sep=" | ", end=" | "
        )
        print("as recorded" if faithful[-1] else f"DIFFERS, with {result['misplaced']} allocations misplaced")
    return bool(faithful) and all(faithful)
