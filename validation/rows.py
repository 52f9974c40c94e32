"""The reference rows in runs/, and willfit's answers to them."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from validation.simulation import answer_row
from willfit.errors import WillfitError

RUNS = Path(__file__).parent / "runs"

Row = dict[str, Any]


class Scored(NamedTuple):
    row: Row
    answer: dict[str, Any] | None  # None where willfit declines

    def error(self) -> float:
        """In percent. A row of variable length is a floor, so up to three times its figure is right."""
        if self.answer is None:
            return float("inf")
        memory, counter = self.row["metric"].split(".")
        got, recorded = self.answer[memory][counter], self.row["bytes"]
        right = min(max(got, recorded), 3 * recorded) if self.row.get("tokens") == "variable" else recorded
        return float(100 * (got / right - 1))


def load() -> list[Row]:
    return [json.loads(line) for path in sorted(RUNS.glob("*.jsonl")) for line in path.read_text().splitlines()]


def score(rows: list[Row]) -> list[Scored]:
    scored = []
    for row in rows:
        try:
            scored.append(Scored(row, answer_row(row)))
        except WillfitError:
            scored.append(Scored(row, None))
    return scored
