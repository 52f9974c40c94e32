"""JSON Lines, and JSON that is too large to parse whole."""

import json
import re
from collections.abc import Iterator
from typing import TextIO

Row = tuple[int, object, str, int]  # its line, its content, what is wrong with it, and its size in letters

LONGEST_ROW = 2**25  # letters
CHUNK = 2**20
TOO_LONG = f"it is over {LONGEST_ROW // 2**20} million letters long"
# The start of a list of rows, which may stand under a key, or of objects that each take several lines.
WRAPPER = r'\{\s*(?:"\w+"\s*:\s*(?:"[^"]*"|[\w.]+)\s*,\s*)*"(?:data|train|rows|examples|instances)"\s*:\s*'
OPENING = re.compile(rf"\s*(?:(?:{WRAPPER})?(?P<list>\[)(?=\s*[{{\]])|(?=\{{[ \t]*\n))")
BETWEEN = re.compile(r"[\s,\[\]]*")
FIRST_KEY = re.compile(r'\{\s*("[^"\n]*")\s*:')

decode = json.JSONDecoder().raw_decode


def problem_of(error: Exception) -> str:
    cause = error.msg.removesuffix(" at").lower() if hasattr(error, "msg") else "too deep or too large"
    return f"the JSON is broken ({cause})"


def whole_lines(start: str, file: TextIO) -> Iterator[str]:
    """A line that is too long comes as its start, and the rest of it is passed over."""
    *lines, last = start.split("\n")
    yield from lines
    line = last + file.readline(LONGEST_ROW)
    while line:
        yield line
        while len(line) >= LONGEST_ROW and not line.endswith("\n"):
            line = file.readline(LONGEST_ROW)
        line = file.readline(LONGEST_ROW)


def line_rows(start: str, file: TextIO) -> Iterator[Row]:
    for at, line in enumerate(whole_lines(start, file), 1):
        written = line if line.startswith("{") else line.lstrip("\ufeff \t\n")  # joined files keep each one's mark
        if not written:
            continue
        try:
            content, end = decode(written)
        except (ValueError, RecursionError) as error:
            yield at, None, TOO_LONG if len(line) >= LONGEST_ROW else problem_of(error), 0
        else:
            yield at, content, "more follows its JSON" if written[end:].strip(", \t\n") else "", end


class Window:
    """The part of a file that is at hand."""

    def __init__(self, start: str, file: TextIO) -> None:
        self.text, self.file = start, file
        self.at, self.line = 0, 1

    def advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def extend(self) -> bool:
        """False at the file's end, and where a row has grown too long."""
        held = len(self.text) - self.at
        more = self.file.read(max(CHUNK, held)) if held < LONGEST_ROW else ""
        if more:
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def skip_to(self, pattern: re.Pattern[str]) -> None:
        self.advance(self.at + 1)
        while not (found := pattern.search(self.text, self.at)):
            self.advance(max(self.at, len(self.text) - 1024))
            if not self.extend():
                break
        self.advance(found.start() if found else len(self.text))


def is_cut_short(error: Exception, text: str) -> bool:
    return isinstance(error, json.JSONDecodeError) and (error.pos > len(text) - 16 or "Unterminated" in error.msg)


def value_rows(window: Window) -> Iterator[Row]:
    """After a broken row, reading goes on at the next object that starts with the same key as the first one."""
    first = FIRST_KEY.search(window.text, window.at)
    row_start = re.compile(r"\{\s*" + re.escape(first[1] if first else '"'))
    while True:
        between = BETWEEN.match(window.text, window.at)
        window.advance(between.end() if between else window.at)
        if window.at == len(window.text):
            if window.extend():
                continue
            return
        if between and "]" in between[0] and window.text[window.at] != "{":
            return  # the rest of the object that held the list
        try:
            content, end = decode(window.text, window.at)
        except (ValueError, RecursionError) as error:
            if not (is_cut_short(error, window.text) and window.extend()):
                yield window.line, None, problem_of(error), 0
                window.skip_to(row_start)
        else:
            yield window.line, content, "", end - window.at
            window.advance(end)


def read(file: TextIO) -> Iterator[Row]:
    start = file.read(CHUNK)
    opening = OPENING.match(start)
    if not opening:
        return line_rows(start, file)
    window = Window(start, file)
    window.advance(opening.end())
    return value_rows(window)
