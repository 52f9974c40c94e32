"""Where the values of a YAML or JSON text begin and end."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

JSON_GAP = re.compile(r"[\s,:]*")


@dataclass
class Outline:
    kind: Literal["scalar", "alias", "list", "mapping"]
    begin: int
    end: int
    word: str = ""  # a scalar's own text
    anchor: str | None = None  # its own, or the one that an alias names
    in_brackets: bool = True
    items: list["Outline"] = field(default_factory=list)  # of a mapping: a key, its value, and so on

    def entries(self) -> list[tuple["Outline", "Outline"]]:
        return list(zip(self.items[::2], self.items[1::2], strict=True)) if self.kind == "mapping" else []

    def entry(self, key: str) -> tuple["Outline", "Outline"] | None:
        return next((entry for entry in reversed(self.entries()) if entry[0].word == key), None)

    def walk(self) -> Iterator["Outline"]:
        yield self
        for item in self.items:
            yield from item.walk()


def outline_json(text: str, position: int = 0) -> Outline:
    """The text must be valid."""

    def skip(index: int) -> int:
        gap = JSON_GAP.match(text, index)
        return gap.end() if gap else index

    begin = skip(position)
    if text[begin] not in "[{":
        value, end = json.JSONDecoder().raw_decode(text, begin)
        return Outline("scalar", begin, end, str(value))
    items, position = [], skip(begin + 1)
    while text[position] not in "]}":
        items.append(outline_json(text, position))
        position = skip(items[-1].end)
    return Outline("list" if text[begin] == "[" else "mapping", begin, position + 1, items=items)


def outline_yaml(text: str) -> Outline:
    import yaml

    def outline(event: Any) -> Outline:
        begin, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.AliasEvent):
            return Outline("alias", begin, end, anchor=event.anchor)
        if isinstance(event, yaml.ScalarEvent):
            return Outline("scalar", begin, begin + len(text[begin:end].rstrip()), event.value, event.anchor)
        items = []
        while not isinstance(following := next(events), yaml.CollectionEndEvent):
            items.append(outline(following))
        # A block's own end lies past the comments that follow it.
        end = following.end_mark.index if event.flow_style and following.end_mark else items[-1].end
        kind: Literal["list", "mapping"] = "mapping" if isinstance(event, yaml.MappingStartEvent) else "list"
        return Outline(kind, begin, end, "", event.anchor, bool(event.flow_style), items)

    events = yaml.parse(text, yaml.SafeLoader)
    return outline(next(event for event in events if isinstance(event, yaml.NodeEvent)))
