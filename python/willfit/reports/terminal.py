"""How text reaches a terminal."""

import os
import shutil
import sys
import textwrap
from typing import NamedTuple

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

    def highlight(self, text: str, colour: str) -> str:
        return f"\x1b[1;{COLOURS[colour]}m{text}\x1b[0m" if self.has_colour else text


def standard_output() -> Terminal:
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Terminal(max(min(shutil.get_terminal_size((WIDEST, 0)).columns, WIDEST), 40), has_colour)
