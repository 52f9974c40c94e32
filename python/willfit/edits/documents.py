"""One key of a YAML, JSON or TOML file, or of a Modelfile, set or removed."""

import json
import re
from pathlib import Path
from typing import Any

from willfit.edits.outlines import Outline, outline_json, outline_yaml
from willfit.edits.splices import (
    CannotEditError,
    Splice,
    after_last_item,
    indent_at,
    line_end,
    line_ending,
    line_start,
    spliced,
    starts_line,
)
from willfit.errors import BadInputError
from willfit.inputs.documents import parse_document, repaired
from willfit.inputs.key_files import is_modelfile


def flattened(data: Any, above: tuple[str, ...] = ()) -> dict[tuple[str, ...], Any]:
    if not isinstance(data, dict):
        return {} if data is None else {above: repr(data)}
    return {path: leaf for key, value in data.items() for path, leaf in flattened(value, (*above, key)).items()}


def own_keys(data: Any, path: list[str]) -> list[str]:
    """A file may write a.b as one key."""
    for length in range(len(path), 0, -1):
        if isinstance(data, dict) and (key := ".".join(path[:length])) in data:
            return [key, *own_keys(data[key], path[length:])]
    return path


def with_value(data: Any, path: list[str], value: object) -> Any:
    if not path:
        return value
    result = dict(data) if isinstance(data, dict) else {}
    result[path[0]] = with_value(result.get(path[0]), path[1:], value)
    if result[path[0]] is None:
        del result[path[0]]
    return result


def as_yaml(value: object, in_brackets: bool = True) -> str:
    import yaml

    plain = json.loads(json.dumps(value, default=str))
    text = yaml.safe_dump(plain, default_flow_style=in_brackets, sort_keys=False, width=10**6, allow_unicode=True)
    return text.removesuffix("...\n").rstrip()


class TreeEditor:
    """For YAML and JSON, whose forms in brackets are the same."""

    def __init__(self, text: str, is_json: bool) -> None:
        self.text = text
        self.is_json = is_json
        self.newline = line_ending(text)
        clean = repaired(text, ".json" if is_json else ".yaml", "").text
        self.root = outline_json(clean) if is_json else outline_yaml(clean)

    def inline(self, value: object) -> str:
        return json.dumps(value, ensure_ascii=False) if self.is_json else as_yaml([value])[1:-1]

    def block(self, value: object, indent: str) -> str:
        return "".join(self.newline + indent + line for line in as_yaml(value, in_brackets=False).split("\n"))

    def set(self, path: list[str], wanted: Any) -> list[Splice]:
        """`wanted` is all that the document is to hold."""
        mapping = self.root
        for depth, key in enumerate(path):
            entry = mapping.entry(key)
            if key not in wanted:
                return self.remove(mapping, *entry) if entry else []
            if not entry:
                return self.insert(mapping, key, wanted[key])
            if depth == len(path) - 1 or entry[1].kind != "mapping":
                return self.replace(mapping, entry[1], wanted[key])
            mapping, wanted = entry[1], wanted[key]
        return []

    def release_aliases(self, old: Outline) -> list[Splice]:
        """Other settings that share the value keep it."""
        if not old.anchor or old.kind == "alias":
            return []
        value = self.text[old.begin : old.end].removeprefix(f"&{old.anchor}").strip()
        aliases = [node for node in self.root.walk() if node.kind == "alias" and node.anchor == old.anchor]
        return [Splice(alias.begin, alias.end, value) for alias in aliases]

    def replace(self, mapping: Outline, old: Outline, value: object) -> list[Splice]:
        if old.kind == "list" and not old.in_brackets and isinstance(value, list) and value:
            return self.replace_items(old, value)
        quote = self.text[old.begin : old.begin + 1]
        if isinstance(value, str) and quote in ("'", '"'):
            written = json.dumps(value, ensure_ascii=False) if quote == '"' else "'{}'".format(value.replace("'", "''"))
        else:
            written = self.inline(value) if mapping.in_brackets else as_yaml(value)
        begin = old.begin
        if not old.in_brackets or old.begin == old.end:
            begin, written = self.text.rindex(":", 0, old.begin) + 1, f" {written}"
        return [Splice(begin, old.end, written), *self.release_aliases(old)]

    def replace_items(self, old: Outline, values: list[object]) -> list[Splice]:
        gone = [item for item in old.items if item.word not in values]
        added = [value for value in values if value not in [item.word for item in old.items]]
        end = line_end(self.text, old.end)
        lines = self.block(added, indent_at(self.text, old.items[0].begin)) if added else ""
        return [*(self.whole_lines(item.begin, item.end) for item in gone), Splice(end, end, lines)]

    def whole_lines(self, begin: int, end: int) -> Splice:
        start, stop = line_start(self.text, begin), line_end(self.text, end)
        if start == 0:
            return Splice(0, min(stop + len(self.newline), len(self.text)), "")
        return Splice(line_end(self.text, line_start(self.text, start - 1)), stop, "")

    def insert(self, mapping: Outline, key: str, value: object) -> list[Splice]:
        if not mapping.in_brackets:
            first, end = mapping.items[0].begin, line_end(self.text, mapping.end)
            return [Splice(end, end, self.block({key: value}, " " * (first - line_start(self.text, first))))]
        item = f"{self.inline(key)}: {self.inline(value)}"
        if not mapping.items:
            return [Splice(mapping.end - 1, mapping.end - 1, item)]
        return after_last_item(self.text, mapping.items[-2].begin, mapping.items[-1].end, item)

    def remove(self, mapping: Outline, key: Outline, value: Outline) -> list[Splice]:
        if not mapping.in_brackets and starts_line(self.text, key.begin):
            return [self.whole_lines(key.begin, value.end), *self.release_aliases(value)]
        index = mapping.items.index(key)
        if index + 2 < len(mapping.items):
            return [Splice(key.begin, mapping.items[index + 2].begin, "")]
        return [Splice(mapping.items[index - 1].end if index else key.begin, value.end, "")]


def set_in_toml(text: str, path: list[str], value: object) -> str:
    import tomlkit

    newline = line_ending(text)
    table: Any
    document = table = tomlkit.parse(text.replace(newline, "\n"))
    for key in path[:-1]:
        table = table.setdefault(key, {})
    if value is None:
        table.pop(path[-1], None)
    else:
        table[path[-1]] = value
    return tomlkit.dumps(document).replace("\n", newline)


def set_in_modelfile(text: str, key: str, value: object) -> str:
    found = list(re.finditer(rf"(?im)^[ \t]*parameter[ \t]+{re.escape(key)}[ \t]+(\S+)", text))
    if found:
        return spliced(text, [Splice(*found[-1].span(1), str(value))])
    end = len(text.rstrip())
    return spliced(text, [Splice(end, end, f"{line_ending(text)}PARAMETER {key} {value}")])


def set_key(text: str, name: str, path: list[str], value: object) -> str:
    """None removes the key. The result is read back, and must differ in nothing else."""
    if is_modelfile(name):
        return set_in_modelfile(text, path[0], value)
    suffix = Path(name).suffix.lower()
    try:
        data = parse_document(text, name, name)
        path = own_keys(data, path)
        wanted = with_value(data, path, value)
        if suffix == ".toml":
            result = set_in_toml(text, path, value)
        else:
            result = spliced(text, TreeEditor(text, suffix == ".json").set(path, wanted))
        if flattened(parse_document(result, name, name)) == flattened(wanted):
            return result
    except (BadInputError, ValueError) as error:
        raise CannotEditError from error
    raise CannotEditError


def new_document(name: str, content: object) -> str:
    is_json = Path(name).suffix.lower() == ".json"
    return (json.dumps(content, indent=2) if is_json else as_yaml(content, in_brackets=False)) + "\n"
