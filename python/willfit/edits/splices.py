"""What the editors of every syntax share. They replace runs of text, and leave the rest as it is."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from willfit.inputs.syntax import as_bytes

Edit = dict[str, Any]


class CannotEditError(Exception):
    """The text has a form in which the change cannot be made safely."""


class Splice(NamedTuple):
    begin: int
    end: int
    text: str


def spliced(text: str, splices: Iterable[Splice]) -> str:
    """Insertions at one place keep their order."""
    pieces, position = [], 0
    for splice in sorted(dict.fromkeys(splices), key=lambda each: (each.begin, each.end)):
        if splice.begin < position:
            raise CannotEditError
        pieces += [text[position : splice.begin], splice.text]
        position = splice.end
    return "".join([*pieces, text[position:]])


def letter_index(text: str, byte: int) -> int:
    return len(as_bytes(text)[:byte].decode(errors="ignore"))


def line_ending(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def line_start(text: str, index: int) -> int:
    return text.rfind("\n", 0, index) + 1


def line_end(text: str, index: int) -> int:
    """Before the line's ending."""
    found = re.compile(r"\r?\n").search(text, index)
    return found.start() if found else len(text)


def indent_at(text: str, index: int) -> str:
    line = text[line_start(text, index) : line_end(text, index)]
    return line[: len(line) - len(line.lstrip())]


def starts_line(text: str, index: int) -> bool:
    return not text[line_start(text, index) : index].strip()


def after_last_item(text: str, begin: int, end: int, item: str) -> list[Splice]:
    """Adds to a list in brackets whose last item runs from `begin` to `end`. Its comment stays on its line."""
    rest = text[end : line_end(text, end)]
    if not starts_line(text, begin):
        return [Splice(end, end, f", {item}")]
    line = line_ending(text) + indent_at(text, begin) + item
    if not re.fullmatch(r"\s*,?\s*(#.*)?", rest):
        return [Splice(end, end, f",{line}")]
    stop = end + len(rest)
    if rest.lstrip().startswith(","):
        return [Splice(stop, stop, f"{line},")]
    return [Splice(end, end, ","), Splice(stop, stop, line)]
