"""The files of `diff`: saved checks, and recordings gathered into runs."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from willfit import _core
from willfit.errors import BadInputError
from willfit.inputs import documents, recordings, remains
from willfit.inputs.limits import LARGEST_FILE


class Compared(NamedTuple):
    name: str
    check: object
    nodes: list[_core.Recording]


def read_input(path: str) -> recordings.RecordingFile | Compared:
    name = "standard input" if path == "-" else path
    chunks = remains.read_chunks(path, name)
    head = next(chunks, b"")
    if recordings.is_recording(head):
        return recordings.RecordingFile(path, itertools.chain([head], chunks))
    data = b"".join([head, *itertools.islice(chunks, LARGEST_FILE // max(len(head), 1))])
    text = data.decode(json.detect_encoding(data), "replace")
    if text.strip() and not text.lstrip().startswith(("{", "```")):
        raise BadInputError("it is neither a recording of willfit watch nor the output of willfit check --json", name)
    return Compared(name, documents.parse_document(text, "check.json", name), [])


def name_of_run(files: list[str]) -> str:
    """run.*.rec for the files of several nodes."""
    if len(files) == 1:
        return files[0]
    pieces = zip(*(name.split(".") for name in files), strict=False)
    start = [alike[0] for alike in itertools.takewhile(lambda alike: len(set(alike)) == 1, pieces)]
    return f"{'.'.join(start)}.*{Path(files[0]).suffix}" if start else files[0]


def read_compared(paths: Sequence[str]) -> list[Compared]:
    """Each run stands where its first file does."""
    inputs = [read_input(path) for given in paths for path in recordings.with_nodes(given)]
    runs = recordings.read_runs([found for found in inputs if not isinstance(found, Compared)])
    compared = []
    for found in inputs:
        if isinstance(found, Compared):
            compared.append(found)
        elif runs and runs[0].files[0] == found.name:
            run = runs.pop(0)
            compared.append(Compared(name_of_run(run.files), None, run.nodes))
    return compared
