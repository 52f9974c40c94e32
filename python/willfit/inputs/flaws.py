"""What the parsers forgave, for the core to report. core/settings/flaws.h has the same fields."""

from typing import NamedTuple

MOST_REPEATS = 20  # more would bury the report


class Repair(NamedTuple):
    file: str
    changes: str
    was_rendered: bool


class Repeat(NamedTuple):
    file: str
    key: str
    first_line: int
    line: int
    is_same: bool


class Flaws:
    """A file may be parsed many times, and each flaw is kept once."""

    def __init__(self) -> None:
        self.repairs: list[Repair] = []
        self.repeats: list[Repeat] = []
        self.hub_failures: dict[str, str] = {}  # why each repository's large files were not to be had

    def add_repair(self, repair: Repair | None) -> None:
        if repair and repair not in self.repairs:
            self.repairs.append(repair)

    def add_repeat(self, repeat: Repeat) -> None:
        if len(self.repeats) < MOST_REPEATS and repeat not in self.repeats:
            self.repeats.append(repeat)
