"""One quick pass over YAML before it is built: aliases can make a small file enormous, and building hides repeats."""

from dataclasses import dataclass, field
from typing import Any

from willfit.errors import BadInputError
from willfit.inputs.flaws import Repeat
from willfit.inputs.limits import DEEPEST_VALUE, MOST_KEYS, MOST_VALUES, too_many


@dataclass
class Collection:
    is_mapping: bool
    anchor: str | None
    values_before: int
    key: Any = None  # the event of a key that awaits its value
    seen: dict[str, tuple[int, str | None]] = field(default_factory=dict)  # each key's line, and its value if plain


class Survey:
    def __init__(self, name: str) -> None:
        self.name = name
        self.open: list[Collection] = []
        self.sizes: dict[str | None, int] = {}
        self.values = 0
        self.keys = 0
        self.repeats: list[Repeat] = []

    def add(self, event: Any, size: int) -> None:
        parent = self.open[-1] if self.open else None
        if parent and parent.is_mapping and parent.key is None:
            parent.key = event
            self.keys += 1
        elif parent and parent.is_mapping:
            self.pair(parent, getattr(event, "value", None))
        self.values += size
        if self.values > MOST_VALUES or self.keys > MOST_KEYS:
            raise too_many(self.keys, self.name)

    def pair(self, mapping: Collection, value: str | None) -> None:
        key, line = getattr(mapping.key, "value", "<<"), mapping.key.start_mark.line + 1
        mapping.key = None
        if key != "<<" and key in mapping.seen:
            first_line, first = mapping.seen[key]
            self.repeats.append(Repeat(self.name, key, first_line, line, value is not None and value == first))
        mapping.seen[key] = line, value

    def enter(self, event: Any, is_mapping: bool) -> None:
        self.add(event, 1)
        self.open.append(Collection(is_mapping, event.anchor, self.values - 1))
        if len(self.open) > DEEPEST_VALUE:
            raise BadInputError(f"its values nest more than {DEEPEST_VALUE} deep", self.name)

    def leave(self) -> None:
        done = self.open.pop()
        self.sizes[done.anchor] = self.values - done.values_before


def survey(text: str, name: str) -> list[Repeat]:
    """Stops past a limit. Broken YAML is left to the loader, whose messages are better."""
    import yaml

    found = Survey(name)
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if isinstance(event, yaml.ScalarEvent):
                found.add(event, 1)
            elif isinstance(event, yaml.AliasEvent):
                found.add(event, found.sizes.get(event.anchor, 1))
            elif isinstance(event, yaml.CollectionStartEvent):
                found.enter(event, isinstance(event, yaml.MappingStartEvent))
            elif isinstance(event, yaml.CollectionEndEvent):
                found.leave()
    except (yaml.YAMLError, ValueError):
        pass
    return found.repeats
