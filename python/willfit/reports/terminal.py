"""How text reaches a terminal."""

import os
import re
import shutil
import sys
import textwrap
from typing import NamedTuple, TextIO

WIDEST = 120
COLOURS = {"green": 32, "yellow": 33, "red": 31}


def plain(text: str) -> str:
    """Spells out control characters, so that a name from a user's file cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else letter.encode("unicode_escape").decode() for letter in text)


class Terminal(NamedTuple):
    width: int = WIDEST
    has_colour: bool = False

    def paragraph(self, text: str, first: str = "", rest: str = "  ") -> str:
        return textwrap.fill(
            plain(text),
            self.width,
            initial_indent=first,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        )

    def command(self, lead: str, line: str) -> str:
        """Broken only where a shell joins it again, so that it can be copied."""
        lines = [lead]
        for word in re.findall(r"""(?:--[\w-]+ (?!-))?(?:[^\s'"]|'[^']*'|"[^"]*")+""", plain(line)):
            if len(lines[-1]) + len(word) + 3 > self.width and lines[-1] != lead:
                lines[-1:] = [f"{lines[-1]} \\", "   "]
            lines[-1] += f" {word}"
        return "\n".join(lines)

    def columns(self, items: list[str]) -> list[str]:
        """As many on a line as fit, each of them whole."""
        lines: list[str] = []
        for item in map(plain, items):
            if lines and len(lines[-1]) + 3 + len(item) <= self.width:
                lines[-1] += f";  {item}"
            else:
                lines.append(self.paragraph(item, "  ", "    "))
        return lines

    def highlight(self, text: str, colour: str) -> str:
        return f"\x1b[1;{COLOURS[colour]}m{text}\x1b[0m" if self.has_colour else text


def terminal_of(stream: TextIO) -> Terminal:
    has_colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Terminal(max(min(shutil.get_terminal_size((WIDEST, 0)).columns, WIDEST), 40), has_colour)


def standard_output() -> Terminal:
    return terminal_of(sys.stdout)
