"""One quick pass over YAML before it is built: aliases can make a small file enormous, and building hides repeats."""

from typing import Any

from willfit.errors import BadInputError
from willfit.inputs.flaws import Repeat
from willfit.inputs.limits import DEEPEST_VALUE, LARGEST_FILE, MOST_KEYS, MOST_VALUES, too_deep, too_many


class Collection:  # not a dataclass, whose import would take as long as a start of Python
    def __init__(self, is_mapping: bool, anchor: str | None, values_before: int, letters_before: int) -> None:
        self.is_mapping = is_mapping
        self.anchor = anchor
        self.values_before = values_before
        self.letters_before = letters_before
        self.key: Any = None  # the event of a key that awaits its value
        self.seen: dict[str, tuple[int, str | None]] = {}  # each key's line, and its value if plain


class Survey:
    def __init__(self, name: str) -> None:
        self.name = name
        self.open: list[Collection] = []
        self.sizes: dict[str | None, tuple[int, int]] = {}  # each anchor's values and letters
        self.values = 0
        self.letters = 0
        self.keys = 0
        self.repeats: list[Repeat] = []

    def add(self, event: Any, values: int = 1, letters: int = 0) -> None:
        parent = self.open[-1] if self.open else None
        if parent and parent.is_mapping and parent.key is None:
            parent.key = event
            self.keys += 1
        elif parent and parent.is_mapping:
            self.pair(parent, getattr(event, "value", None))
        self.values += values
        self.letters += letters
        if self.letters > LARGEST_FILE:
            raise BadInputError("it expands to over 16 MiB, too large for a file of settings", self.name)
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
        self.add(event)
        self.open.append(Collection(is_mapping, event.anchor, self.values - 1, self.letters))
        if len(self.open) > DEEPEST_VALUE:
            raise too_deep(self.name)

    def leave(self) -> None:
        done = self.open.pop()
        self.sizes[done.anchor] = self.values - done.values_before, self.letters - done.letters_before


def survey(text: str, name: str) -> list[Repeat]:
    """Stops past a limit. Broken YAML is left to the loader, whose messages are better."""
    import yaml

    found = Survey(name)
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if isinstance(event, yaml.ScalarEvent):
                found.add(event, 1, len(event.value))
                found.sizes[event.anchor] = 1, len(event.value)
            elif isinstance(event, yaml.AliasEvent):
                found.add(event, *found.sizes.get(event.anchor, ()))
            elif isinstance(event, yaml.CollectionStartEvent):
                found.enter(event, isinstance(event, yaml.MappingStartEvent))
            elif isinstance(event, yaml.CollectionEndEvent):
                found.leave()
    except (yaml.YAMLError, ValueError) as error:
        if "nesting depth" in str(getattr(error, "problem", "")):  # libyaml reads ahead, and has a limit of its own
            raise too_deep(name) from None
    return found.repeats
