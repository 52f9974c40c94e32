"""The reference rows in runs/, and willfit's answers to them."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from validation.simulation import OfflineSources, answer_row
from willfit.errors import WillfitError

RUNS = Path(__file__).parent / "runs"

Row = dict[str, Any]


class Scored(NamedTuple):
    row: Row
    answer: dict[str, Any] | None  # None where willfit declines
    config: dict[str, Any] | None = None  # the model's, where the job names one

    @property
    def counter(self) -> str:
        return str(self.row["metric"]).removeprefix("gpu.peak_").removesuffix("_bytes").removesuffix(".peak")

    @property
    def is_floor(self) -> bool:
        return bool(self.row.get("tokens") == "variable")

    def estimate(self) -> float:
        memory, counter = self.row["metric"].split(".")
        return float(self.answer[memory][counter] if self.answer else "inf")

    def error(self) -> float:
        """In percent. A row of variable length is a floor, so up to three times its figure is right."""
        got, recorded = self.estimate(), self.row["bytes"]
        right = min(max(got, recorded), 3 * recorded) if self.is_floor else recorded
        return float(100 * (got / right - 1))


def load() -> list[Row]:
    return [json.loads(line) for path in sorted(RUNS.glob("*.jsonl")) for line in path.read_text().splitlines()]


def score(rows: list[Row]) -> list[Scored]:
    scored = []
    for row in rows:
        sources = OfflineSources()
        try:
            scored.append(Scored(row, answer_row(row, sources), sources.config))
        except WillfitError:
            scored.append(Scored(row, None))
    return scored
