"""The rows of JSON Lines, JSON, CSV, Parquet and text files, a batch at a time."""

import ast
import contextlib
import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from willfit.errors import BadInputError
from willfit.inputs.data import json_rows

Row = json_rows.Row
Batches = Iterator[list[Row]]
Progress = Callable[[float], None]

BATCH_LETTERS = 2**19
BATCH_ROWS = 1024
PREAMBLE = re.compile(r"(sep=.|[,;\s]*)\s*$")  # Excel's hint, or an empty row
LISTED = re.compile(r"\s*\[\s*(\{|\d+\s*,|['\"].*\]\s*$)", re.S)  # a list of messages, of tokens or of paths


def cell_value(cell: str) -> object:
    """A list in a cell is JSON, or as Python prints it."""
    if LISTED.match(cell):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return parse(cell)
    return cell


def csv_rows(file: TextIO) -> Iterator[Row]:
    first_line, header = next(((at, line) for at, line in enumerate(file, 1) if not PREAMBLE.match(line)), (0, ""))
    csv.field_size_limit(json_rows.LONGEST_ROW)
    reader = csv.reader(itertools.chain([header], file), delimiter=max(",\t;", key=header.count), strict=True)
    columns: list[str] = []
    while True:
        line = first_line + reader.line_num
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield line, None, f"the CSV is broken: {error}", 0
            continue
        if not any(map(str.strip, cells)):
            continue
        if not columns:
            columns = cells
        elif len(cells) < len(columns) or any(cells[len(columns) :]):
            yield line, None, f"it has {len(cells)} cells, and the header on line {first_line} has {len(columns)}", 0
        else:
            yield line, dict(zip(columns, map(cell_value, cells), strict=False)), "", sum(map(len, cells))


def text_rows(file: TextIO) -> Iterator[Row]:
    for at, line in enumerate(file, 1):
        if line.strip():
            yield at, {"text": line.rstrip("\r\n")}, "", len(line)


READERS = {".csv": csv_rows, ".tsv": csv_rows, ".txt": text_rows}


def in_batches(rows: Iterator[Row]) -> Batches:
    batch: list[Row] = []
    letters = 0
    for row in rows:
        batch.append(row)
        letters += row[3]
        if letters >= BATCH_LETTERS or len(batch) == BATCH_ROWS:
            yield batch
            batch, letters = [], 0
    if batch:
        yield batch


def read(path: Path, name: str, progress: Progress) -> Batches:
    with path.open("rb") as raw:
        start = raw.peek(4)[:4]
        if start == b"PAR1" or path.suffix.lower() == ".parquet":
            from willfit.inputs.data.parquet_rows import read_parquet

            yield from read_parquet(path, name, progress)
            return
        is_packed = start.startswith(b"\x1f\x8b")
        stream: Any = gzip.GzipFile(fileobj=raw) if is_packed else raw
        reader = READERS.get(Path(path.name.lower().removesuffix(".gz")).suffix, json_rows.read)
        size = path.stat().st_size  # 0 for a pipe
        try:
            encoding = json.detect_encoding(stream.peek(4)[:4])
            newline = "" if reader is csv_rows else None
            with io.TextIOWrapper(stream, encoding, "surrogateescape", newline) as file:
                for batch in in_batches(reader(file)):
                    yield batch
                    progress(raw.tell() / size if size else 0)
        except zlib.error as error:
            raise BadInputError(f"cannot be unpacked: {error}", name) from None
