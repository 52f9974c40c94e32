"""Names the recording, and appends to it. docs/watch.md describes the format."""

import contextlib
import itertools
import json
import os
import platform
import re
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from willfit import _core
from willfit.errors import BadInputError
from willfit.inputs.documents import exists
from willfit.reports.terminal import plain

# The only variables that a recording keeps: those that bear on memory.
KEPT_VARIABLES = re.compile(
    r"(PYTORCH|VLLM|UNSLOTH|MALLOC|NVTE|FSDP|ACCELERATE|OLLAMA)_\w+|CUDA_(VISIBLE_DEVICES|MODULE_LOADING)"
    r"|NCCL_(BUFFSIZE|\w+CHANNELS|\w+_DISABLE|\w+_ENABLE)|OMP_NUM_THREADS"
)
NODE_COUNTS = ("SLURM_STEP_NUM_NODES", "SLURM_STEP_NUM_TASKS", "PET_NNODES", "NNODES", "WORLD_SIZE", "LWS_GROUP_SIZE")
POD_SUFFIX = re.compile(r"(-(master|worker|launcher|head|node|\d+|(?=[a-z]*\d|[^aeiou]{5})[a-z0-9]{5}))+$")


def say(message: str) -> None:
    """On standard error, which the job shares, and which may be closed."""
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr:
            print(f"willfit: {plain(message)}", file=sys.stderr, flush=True)


class Place(NamedTuple):
    """Where this watcher stands among those of one launch."""

    node: str
    launch: str = ""
    task: int = 0
    is_one_of_several: bool = False


def find_place(variables: Mapping[str, str]) -> Place:
    node = variables.get("SLURMD_NODENAME") or platform.node()
    if "SLURM_JOB_ID" in variables and "SLURM_STEP_NUM_TASKS" in variables:
        launch = f"slurm {variables['SLURM_JOB_ID']}.{variables.get('SLURM_STEP_ID', '')}"
    elif "KUBERNETES_SERVICE_HOST" in variables:
        launch = f"kubernetes {POD_SUFFIX.sub('', node)}"
    elif "MASTER_ADDR" in variables:
        launch = f"torch {variables['MASTER_ADDR']}:{variables.get('MASTER_PORT', '')}"
    else:
        return Place(node)
    task = variables.get("LOCAL_RANK") or variables.get("SLURM_LOCALID", "")
    is_one_of_several = "JOB_COMPLETION_INDEX" in variables or any(
        variables.get(key, "1") != "1" for key in NODE_COUNTS
    )
    return Place(node, launch, int(task) if task.isdecimal() else 0, is_one_of_several)


def names_to_try(path: Path, place: Place) -> Iterator[Path]:
    """A scheduler's job that is started again takes the next free name, since no one is there to choose another."""
    if not place.is_one_of_several:
        yield path
    if place.launch:
        own = re.sub(r"[^\w.-]", "_", place.node) + (f".task{place.task}" if place.task else "")
        for attempt in itertools.count(1):
            yield path.with_name(f"{path.stem}.{own}{f'.{attempt}' if attempt > 1 else ''}{path.suffix}")


def create(path: Path, place: Place) -> tuple[Path, int]:
    if exists(path) and path.is_dir():
        raise BadInputError("it is a folder. Give --record the name of a new file", str(path))
    for name in names_to_try(path, place):
        try:
            return name, os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666)
        except FileExistsError:
            continue
        except OSError as error:
            raise BadInputError(f"cannot be written: {error.strerror}. The job was not started", str(name)) from None
    raise BadInputError("it exists, and a recording never replaces a file. The job was not started", str(path))


class Recorder:
    """Gives each record to the core, and to the file if there is one."""

    def __init__(self, path: Path | None, command: list[str], variables: Mapping[str, str]) -> None:
        from importlib import metadata

        self.recording = _core.Recording()
        self.secrets = _core.Secrets()
        self.secrets.learn(command)
        self.secrets.learn([f"{name}={value}" for name, value in variables.items()])
        self.clock_offset = time.time() - time.monotonic()  # so that setting the clock does not bend a run
        self.place = find_place(variables)
        self.path: Path | None = None
        self.file: int | None = None
        if path:
            self.path, self.file = create(path, self.place)
            self.recording.add_file_name(str(self.path))
        header = {
            "willfit_recording": _core.RECORDING_FORMAT,
            "willfit": next((found.version for found in metadata.distributions(name="willfit")), None),
            "node": self.place.node,
            "task": self.place.task,
            "launch": self.place.launch,
            "name": path.name if path else "",
            "command": command,
            "environment": {name: variables[name] for name in sorted(variables) if KEPT_VARIABLES.fullmatch(name)},
        }
        self.add(header)

    def add(self, record: dict[str, Any]) -> None:
        if record.get("type") != "sample":  # which holds only numbers
            record = {key: value if key == "type" else self.secrets.hide(value) for key, value in record.items()}
        record = record | {"time": round(self.clock_offset + time.monotonic(), 3)}
        for warning in self.recording.add(record, ""):
            say(warning)
        self.append(json.dumps(record, separators=(",", ":")).encode() + b"\n")

    def note(self, text: str) -> None:
        self.add({"type": "note", "text": text})

    def append(self, line: bytes) -> None:
        """Unbuffered, so that a kill loses nothing. It stops at a failure, so only the last line can be torn."""
        try:
            while line and self.file is not None:
                line = line[os.write(self.file, line) :]
        except OSError as error:
            self.file = None
            say(f"{self.path}: {error.strerror}. The recording ends here, and the job goes on.")

    def discard(self) -> None:
        """For a job that could not start, so that the same command can be tried again."""
        if self.path:
            self.path.unlink(missing_ok=True)
