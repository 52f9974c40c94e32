"""Small configs of each model type, for the comparisons with real traces.

Each file here, but for `keys.py`, defines `TYPES: dict[str, ModelType]`, and is found without being listed.
"""

import functools
import importlib
import pkgutil
import random
from collections.abc import Sequence
from typing import Any

from validation.model_types.keys import Config, ModelType


class Usual(random.Random):
    """Takes the first of each choice, the middle of each range, and one half for `random()`."""

    def choice(self, options: Sequence[Any]) -> Any:  # type: ignore[override]
        return options[0]

    def randint(self, low: int, high: int) -> int:
        return (low + high) // 2

    def random(self) -> float:
        return 0.5


@functools.cache
def model_types() -> dict[str, ModelType]:
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "keys"]
    files = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return dict(sorted((item for file in files for item in file.TYPES.items()), key=lambda item: item[0]))


def config_of(name: str, rng: random.Random) -> Config:
    if name not in model_types():
        raise SystemExit(f"validation/model_types has no '{name}'. It has: {', '.join(model_types())}")
    return {"model_type": name} | model_types()[name].config(rng)
