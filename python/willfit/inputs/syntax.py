"""A script's syntax tree, in the form that the core reads. core/settings/syntax.h describes a node."""

import itertools
import re
from typing import NamedTuple

DEEPEST = 150  # anything below is left out, and so cannot be known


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

    def __init__(self, text: str) -> None:
        self.written = re.split(r"(?<=\n)|(?<=\r)(?!\n)", text)
        self.starts = [0, *itertools.accumulate(len(as_bytes(line)) for line in self.written)]
        # As a file comes out of a web page or a chat.
        self.parsed = [
            "" if line.startswith("```") and line.count("`") == 3 and text.lstrip().startswith("```") else line
            for line in (line.rstrip("\r\n").replace("\N{NO-BREAK SPACE}", " ") for line in self.written)
        ]
        self.dedents = [0] * len(self.written)

    def text(self) -> str:
        return "\n".join(self.parsed) + "\n"

    def dedent(self, row: int, width: int) -> None:
        self.parsed[row] = self.parsed[row][width:]
        self.dedents[row] += width

    def offset(self, row: int, column: int) -> int:
        """`column` counts bytes of the parsed line."""
        if row >= len(self.written):
            return self.starts[-1]
        if self.written[row].isascii():
            return self.starts[row] + column + self.dedents[row]
        letters = len(as_bytes(self.parsed[row])[:column].decode(errors="replace")) + self.dedents[row]
        return self.starts[row] + len(as_bytes(self.written[row][:letters]))


def as_bytes(text: str) -> bytes:
    return text.encode(errors="replace")
