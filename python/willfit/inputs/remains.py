"""What a run left behind: logs, the outputs of notebooks, PyTorch's memory snapshots, and recordings."""

import dataclasses
import functools
import gzip
import io
import itertools
import pickle
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from willfit import _core
from willfit.errors import BadInputError
from willfit.inputs import documents, key_files, recordings

CHUNK = 2**18
JOB_SUFFIXES = {".yaml", ".yml", ".json", ".toml", ".py", ".sh", ".bash", ".sbatch", ".slurm", ".ipynb"}
GZIP = b"\x1f\x8b"
ZIP = b"PK\x03\x04"
PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


@dataclasses.dataclass
class Remains:
    """Each with its name. A log's chunks are read only as the core asks for them."""

    logs: list[tuple[str, Iterable[bytes]]] = dataclasses.field(default_factory=list)
    snapshots: list[tuple[str, object]] = dataclasses.field(default_factory=list)
    recordings: list[_core.Recording] = dataclasses.field(default_factory=list)  # one for each node


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"a snapshot holds only plain data, and this file names {module}.{name}")


def read_chunks(path: str, name: str) -> Iterator[bytes]:
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
            if not file.peek(2).startswith(GZIP):  # type: ignore[union-attr]
                yield from iter(functools.partial(file.read, CHUNK), b"")
                return
            with gzip.GzipFile(fileobj=file) as unpacked:
                yield from iter(functools.partial(unpacked.read1, CHUNK), b"")
    except EOFError:
        return  # a job that is killed leaves its gzip file without an end
    except (gzip.BadGzipFile, zlib.error) as error:
        raise BadInputError(f"broken gzip: {error}", name) from None
    except OSError as error:
        raise BadInputError(f"cannot be read: {error.strerror}", name) from None


def load_pickle(data: bytes, name: str) -> object:
    try:
        return PlainUnpickler(io.BytesIO(data)).load()
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise BadInputError(f"not read as a memory snapshot: {error or 'it is broken'}", name) from None


def notebook_outputs(path: str) -> bytes:
    def lines(output: dict[str, list[str]]) -> Iterator[str]:
        yield "".join(output.get("text", ""))
        yield from output.get("traceback", [])

    notebook = documents.parse_json(documents.read_text(path), path, with_lines=False)
    try:
        outputs = [output for cell in notebook["cells"] for output in cell.get("outputs", [])]  # type: ignore[index]
        return "\n".join(line for output in outputs for line in lines(output)).encode(errors="replace")
    except (AttributeError, KeyError, TypeError):
        raise BadInputError("this is not a Jupyter notebook", path) from None


def add_file(path: str, remains: Remains, recorded: list[recordings.RecordingFile]) -> None:
    name = "standard input" if path == "-" else path
    chunks = read_chunks(path, name)
    head = next(chunks, b"")
    if recordings.is_recording(head):
        recorded.append(recordings.RecordingFile(path, itertools.chain([head], chunks)))
    elif head.startswith(PICKLES) or path.endswith((".pickle", ".pkl")):
        remains.snapshots.append((name, load_pickle(b"".join([head, *chunks]), name)))
    elif head.startswith(ZIP):
        raise BadInputError("this is a zip file. Unpack it, and give the logs or snapshots in it", name)
    else:
        remains.logs.append((name, itertools.chain([head], chunks)))


def is_job(path: str) -> bool:
    is_named_so = Path(path).suffix.lower() in JOB_SUFFIXES or key_files.is_modelfile(path) or key_files.is_unit(path)
    return is_named_so and not recordings.is_recording_file(path)


def read_remains(paths: Sequence[str]) -> tuple[Remains, list[str]]:
    """Also gives the job's files, which are known by their names. A notebook is both."""
    paths = [path for given in paths for path in recordings.with_nodes(given)]
    for path in paths:
        if path != "-" and not documents.exists(Path(path)):
            raise BadInputError("there is no such file", path)
    notebooks = [path for path in paths if path.lower().endswith(".ipynb")]
    # What kubectl and docker print is often saved as YAML or JSON.
    own = [path for path in paths if not is_job(path)] or ([] if notebooks else paths[:1])
    remains = Remains()
    recorded: list[recordings.RecordingFile] = []
    for path in dict.fromkeys(own):
        add_file(path, remains, recorded)
    remains.recordings = [node for run in recordings.read_runs(recorded) for node in run.nodes]
    remains.logs += [(f"the outputs of {path}", [notebook_outputs(path)]) for path in notebooks]
    return remains, [path for path in paths if path not in own]
