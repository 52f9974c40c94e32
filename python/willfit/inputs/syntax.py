"""A script's syntax tree, in the form that the core reads. core/settings/syntax.h describes a node."""

import itertools
import re
from typing import NamedTuple

DEEPEST = 150  # anything below is left out, and so cannot be known
LINE_START = r"(?<=\n)|(?<=\r)(?!\n)"


class Node(NamedTuple):
    kind: str
    role: str
    value: object
    line: int
    begin: int
    end: int
    children: list["Node"]


class Lines:
    """A script's lines as written and as parsed, which may differ by a repair. Spans count the written bytes."""

    def __init__(self, text: str, repaired: str) -> None:
        self.written = re.split(LINE_START, text)
        self.starts = [0, *itertools.accumulate(len(as_bytes(line)) for line in self.written)]
        self.parsed = [line.rstrip("\r\n") for line in re.split(LINE_START, repaired)]
        self.dedents = [0] * len(self.written)
        self.insertions: dict[int, list[int]] = {}  # by row, the parsed letters that were not written

    def text(self) -> str:
        return "\n".join(self.parsed) + "\n"

    def dedent(self, row: int, width: int) -> None:
        self.parsed[row] = self.parsed[row][width:]
        self.dedents[row] += width

    def insert(self, row: int, index: int, letter: str) -> None:
        """From left to right in a row."""
        done = self.insertions.setdefault(row, [])
        done.append(index + len(done))
        self.parsed[row] = self.parsed[row][: done[-1]] + letter + self.parsed[row][done[-1] :]

    def offset(self, row: int, column: int) -> int:
        """`column` counts bytes of the parsed line."""
        if row >= len(self.written):
            return self.starts[-1]
        if self.written[row].isascii() and row not in self.insertions:
            return self.starts[row] + column + self.dedents[row]
        letters = len(as_bytes(self.parsed[row])[:column].decode(errors="replace")) + self.dedents[row]
        letters -= sum(index < letters for index in self.insertions.get(row, ()))
        return self.starts[row] + len(as_bytes(self.written[row][:letters]))


def as_bytes(text: str) -> bytes:
    return text.encode(errors="replace")
