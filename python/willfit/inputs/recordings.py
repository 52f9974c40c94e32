"""The files that `watch` writes: one JSON object a line. docs/watch.md describes them."""

import contextlib
import glob
import heapq
import io
import json
import os
import re
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from willfit import _core
from willfit.errors import BadInputError
from willfit.inputs.documents import exists

Record = dict[str, Any]

START = re.compile(r'\s*\{.*"willfit_recording" *:')
HEAD_BYTES = 2**16
TAIL_BYTES = 2**18
LONGEST_LINE = 2**24


class Run(NamedTuple):
    """The files of one launch, and what they tell of each node."""

    files: list[str]
    nodes: list[_core.Recording]


def is_recording(head: bytes) -> bool:
    """By a file's first bytes."""
    return bool(START.match(head[:HEAD_BYTES].decode(json.detect_encoding(head), "replace")))


def is_recording_file(path: str) -> bool:
    with contextlib.suppress(OSError):
        if path != "-" and Path(path).is_file():
            with Path(path).open("rb") as file:
                return is_recording(file.read(HEAD_BYTES))
    return False


def with_nodes(path: str) -> list[str]:
    """A name that was given to --record stands for the files that its nodes wrote instead."""
    given = Path(path)
    if path == "-" or exists(given):
        return [path]
    with contextlib.suppress(OSError):
        found = sorted(given.parent.glob(f"{glob.escape(given.stem)}.*{glob.escape(given.suffix)}"))
        return [str(file) for file in found if file.is_file() and asked_name(file) == given.name] or [path]
    return [path]


def asked_name(path: Path) -> object:
    with contextlib.suppress(OSError, ValueError, AttributeError), path.open("rb") as file:
        return json.loads(file.readline(LONGEST_LINE)).get("name")
    return None


def time_of(record: Record) -> float:
    time = record.get("time")
    return float(time) if isinstance(time, int | float) and abs(time) < 2**53 else 0.0


def parse_record(line: str) -> Record | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


class RecordingFile:
    """It is open only while it is read, since a run may have thousands."""

    def __init__(self, path: str, chunks: Iterable[bytes]) -> None:
        """The chunks are its content. They are copied if it came through a pipe, or out of a gzip file."""
        self.name = "standard input" if path == "-" else path
        self.path = Path(path)
        if not is_recording_file(path):
            descriptor, name = tempfile.mkstemp(prefix="willfit-")
            self.path = Path(name)
            weakref.finalize(self, self.path.unlink)  # Windows cannot open a file that deletes itself a second time
            with os.fdopen(descriptor, "wb") as copy:
                copy.writelines(chunks)
        with self.path.open("rb") as file:
            self.encoding = json.detect_encoding(file.read(4))

    def records(self) -> Iterator[tuple[Record, str]]:
        """Each with its place. A torn last line is left out."""
        torn = ""
        with self.path.open(encoding=self.encoding, errors="replace") as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
                if not line.strip():
                    continue
                if torn:
                    raise BadInputError("the recording is damaged: this line is not a JSON object", torn)
                if record := parse_record(line):
                    yield record, f"{self.name}:{number}"
                else:
                    torn = f"{self.name}:{number}"

    def outline(self) -> tuple[str, Record, float]:
        """Its name, its first record and its last time."""
        header = next(self.records(), None)
        if not header:
            raise BadInputError("the recording was cut off within its first line, and holds no sample", self.name)
        with self.path.open("rb") as file:
            file.seek(max(file.seek(0, io.SEEK_END) - TAIL_BYTES, 0))
            tail = file.read().decode(errors="replace").splitlines()
        last = next(filter(None, map(parse_record, reversed(tail))), header[0])
        return self.name, header[0], time_of(last)


def read_node(files: Sequence[RecordingFile]) -> _core.Recording:
    """Where each task of a node wrote its own file, they are read in step."""
    recording = _core.Recording()
    for file in files:
        recording.add_file_name(file.name)
    for record, where in heapq.merge(*(file.records() for file in files), key=lambda entry: time_of(entry[0])):
        recording.add(record, where)
    return recording


def read_runs(files: Sequence[RecordingFile]) -> list[Run]:
    runs = []
    for nodes in _core.group_recordings([file.outline() for file in files]):
        names = [files[position].name for node in nodes for position in node]
        runs.append(Run(names, [read_node([files[position] for position in node]) for node in nodes]))
    return runs
