"""Asks the core for the runs that a page draws."""

import shlex
from collections.abc import Sequence

from willfit import _core
from willfit.errors import WillfitError
from willfit.inputs.remains import Remains
from willfit.inputs.sources import Sources
from willfit.reports.diff_text import row_name
from willfit.reports.page.explorer import allocation_track, sample_track
from willfit.reports.page.widgets import LEAST_SHOWN
from willfit.reports.text import Answer, fullest_stage
from willfit.request import Request


def judged_place(check: Answer, timelines: Sequence[Answer]) -> int:
    """Which of a job's timelines is of the card that `check` reports on."""
    stage = fullest_stage(check["gpu"])
    place = stage["first"] if stage else check["gpu"]["index"]
    return next((i for i, timeline in enumerate(timelines) if timeline["place"] == place), 0)


def job_tracks(check: Answer, request: Request, sources: Sources) -> tuple[list[Answer], int]:
    """One for each distinct stage or card, and the place of the fullest. None for a job that leaves its card empty."""
    timelines = [timeline for timeline in _core.timelines(request, sources) if timeline["events"]]
    outside = "CUDA and NCCL" if check["gpu"]["nccl_bytes"] else "CUDA context"
    return [allocation_track(timeline, outside) for timeline in timelines], judged_place(check, timelines)


def fullest_track(label: str, check: Answer, request: Request, sources: Sources) -> list[Answer]:
    """Empty unless the request gives the very run that `check` is about."""
    try:
        tracks, place = job_tracks(check, request, sources)
    except WillfitError:
        return []
    is_the_run = tracks and tracks[place]["peak_allocated_bytes"] == check["gpu"]["peak_allocated_bytes"]
    return [tracks[place] | {"label": label}] if is_the_run else []


def simulation_note(drawn: Sequence[Answer]) -> str:
    fails = any(track["fails_at"] is not None for track in drawn)
    return "Simulated. A job that runs out goes on as on a card large enough." if fails else "Simulated."


def with_plan(request: Request, plan: Answer, is_a_way: bool = False) -> Request:
    """A way to use a model is a job of its own."""
    if is_a_way and plan["command"]:
        request = request._replace(command=shlex.split(plan["command"]), model="")
    return request._replace(changes=[*request.changes, *plan["changes"].items()])


def snapshot_tracks(remains: Remains, reports: Sequence[Answer]) -> list[Answer]:
    """In the order of `why`'s reports. A stack only hints at its phase, so none are drawn."""
    places = [f"GPU {report['gpu']} of {report['file']}" for report in reports]
    timelines = _core.recorded_timelines(Remains(snapshots=remains.snapshots))
    timelines.sort(key=lambda timeline: [*places, timeline["label"]].index(timeline["label"]))
    tracks = [allocation_track(timeline) | {"phases": [], "recorded": True} for timeline in timelines]
    return tracks if len(remains.snapshots) > 1 else [track | {"label": f"GPU {track['place']}"} for track in tracks]


def gpu_bands(gpu: Answer) -> dict[str, list[int]]:
    """Each counter includes the one before. A job without torch has only the total."""
    allocated, reserved, total = gpu["allocated"], gpu["reserved"], gpu["total"]
    cached = [max(outer - inner, 0) for outer, inner in zip(reserved, allocated, strict=True)]
    rest = [max(outer - inner, 0) for outer, inner in zip(total, reserved, strict=True)]
    return {"allocated": allocated, "cached": cached, "outside_torch" if any(reserved) else "in_use": rest}


def watched_tracks(prefix: str, timeline: Answer, capacities: dict[str, int | None]) -> list[Answer]:
    """One for each memory that a recording saw in use."""
    memories = {
        "gpu": ("GPU", gpu_bands(timeline["gpu"]) if timeline["gpu"] else {}),
        "host": ("RAM", timeline["host"]),
        "shm": ("/dev/shm", {"shared": timeline["shm"]}),
    }
    tracks = []
    for key, (name, bands) in memories.items():
        if parts := {
            part: (row_name(part), sizes) for part, sizes in bands.items() if max(sizes, default=0) >= LEAST_SHOWN
        }:
            tracks.append(
                sample_track(prefix + name, timeline["seconds"], parts, capacities.get(key)) | {"memory": key}
            )
    return tracks
