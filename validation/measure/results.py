"""The file of measured rows. It is also the record of what is left to do."""

import datetime
import json
import shlex
from importlib import metadata
from pathlib import Path
from typing import Any

from validation.measure.jobs import STEPS, Job, config_of

GROUP = "own-card"
PRECISION = 0.01  # of the least capacity

Row = dict[str, Any]


def missing_packages(job: Job) -> list[str]:
    return [package for package in job.packages if not any(metadata.distributions(name=package))]


def row_prefix(job: Job) -> str:
    """A job is measured anew for each release of transformers."""
    return f"{GROUP}/tf{metadata.version('transformers')}-{job.name}"


def make_rows(job: Job, result: dict[str, Any]) -> list[Row]:
    versions = [word for package in job.packages for word in ("--with", f"{package}=={metadata.version(package)}")]
    model = ["--model_name_or_path", "model"]
    common = {
        "group": GROUP,
        "source": "validation/measure/jobs.py",
        "kind": "measured",
        "args": [
            "check",
            "--gpus",
            f"1x{result['card']}",
            *versions,
            *shlex.split(job.arguments),
            "--",
            *job.words,
            *model,
        ],
        "files": {"model/config.json": json.dumps(config_of(job.model)), **(job.files or {})},
        "outcome": result["outcome"],
        "exact": True,
        "tokens": "fixed",
        "capacity_bytes": result["capacity"],
        "note": f"{job.model} with random weights: loading and {STEPS} steps, on {datetime.date.today()}.",
    }
    if result["outcome"] == "oom":
        return [{"id": f"{row_prefix(job)}/oom", **common, "metric": "gpu.peak_allocated_bytes", "bytes": None}]
    rows = [
        {
            "id": f"{row_prefix(job)}/{counter}",
            **common,
            "metric": f"gpu.peak_{counter}_bytes",
            "bytes": result[counter],
        }
        for counter in ("allocated", "reserved", "total")
        if result[counter]
    ]
    # Under a limit of its own peak of reserved bytes, a run is the same run.
    rows[0]["allocator_limit"] = {"runs_at": result["reserved"], "fails_at": None}
    return rows


def next_limit(row: Row) -> int | None:
    """The next step of the search for the least capacity, or None once that is known."""
    if "allocator_limit" not in row:
        return None
    runs_at, fails_at = row["allocator_limit"]["runs_at"], row["allocator_limit"]["fails_at"]
    if fails_at is None:  # below the allocated peak only what sizes itself by free memory can still run
        return int(min(row["bytes"], runs_at) * (1 - PRECISION))
    return int(runs_at + fails_at) // 2 if runs_at - fails_at > PRECISION * runs_at else None


def note_limit(row: Row, limit: int, outcome: str) -> None:
    row["allocator_limit"]["runs_at" if outcome == "ran" else "fails_at"] = limit


def read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def write(path: Path, rows: list[Row]) -> None:
    draft = path.with_suffix(".tmp")
    draft.write_text("".join(json.dumps(row) + "\n" for row in rows))
    draft.replace(path)
