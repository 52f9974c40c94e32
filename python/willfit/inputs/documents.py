"""YAML, JSON and TOML as plain data. Nothing in a file is ever run."""

import json
import json.decoder
import json.scanner
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

from willfit.errors import BadInputError

LARGEST_FILE = 16 * 2**20


class Document(NamedTuple):
    name: str
    content: object


class LocatedDict(dict[object, object]):
    """A mapping that knows the line of each key."""

    lines: dict[object, int]


def read_text(path: str) -> str:
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            raise BadInputError("it is over 16 MiB, too large for a file of settings", path)
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise BadInputError(f"cannot be read: {error.strerror}", path) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInputError("this is not UTF-8 text. Save the file as UTF-8", f"{path}:{line}") from None


def parse_json(text: str, name: str, with_lines: bool = True) -> object:
    def parse_object(start: tuple[str, int], strict: bool, scan: Any, *_: object) -> tuple[LocatedDict, int]:
        lines: list[int] = []
        position, line = start[1], text.count("\n", 0, start[1]) + 1

        def scan_value(string: str, index: int) -> Any:
            nonlocal position, line
            position, line = index, line + string.count("\n", position, index)
            lines.append(line)
            return scan(string, index)

        pairs, end = json.decoder.JSONObject(start, strict, scan_value, None, list)  # type: ignore[attr-defined]
        result = LocatedDict(pairs)
        result.lines = {key: line for (key, _), line in zip(pairs, lines, strict=True)}
        return result, end

    decoder: Any = json.JSONDecoder()
    if with_lines:  # only the decoder's pure-Python scanner takes another parser for objects
        decoder.parse_object = parse_object
        decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        where = f"{name}:{error.lineno}" if with_lines else name
        rest = text[error.pos :].partition("\n")[0][:20]
        hint = "JSON allows no comments, single quotes or trailing commas"
        raise BadInputError(f"broken JSON at {rest!r}, column {error.colno}: {error.msg}. {hint}", where) from None
    except (RecursionError, ValueError) as error:
        raise BadInputError(f"broken JSON: {error}", name) from None


def parse_yaml(text: str, name: str, with_lines: bool = True) -> object:
    import yaml

    class Loader(yaml.SafeLoader):
        pass

    def construct_map(loader: Loader, node: yaml.MappingNode) -> LocatedDict:
        result = LocatedDict(loader.construct_mapping(node, deep=True))
        result.lines = {loader.construct_object(key): key.start_mark.line + 1 for key, _ in node.value}
        return result

    Loader.add_constructor("tag:yaml.org,2002:map", construct_map)
    try:
        documents = [document for document in yaml.load_all(text, Loader) if document is not None]
        return documents if len(documents) > 1 else next(iter(documents), None)
    except yaml.MarkedYAMLError as error:
        mark, began = error.problem_mark, error.context_mark
        where = f"{name}:{mark.line + 1}" if mark and with_lines else name
        context = f" ({error.context} from line {began.line + 1})" if began and with_lines else ""
        raise BadInputError(f"broken YAML: {error.problem}{context}", where) from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise BadInputError(f"broken YAML: {str(error).splitlines()[0]}", name) from None


def parse_toml(text: str, name: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(text)
    except (RecursionError, ValueError) as error:
        raise BadInputError(f"broken TOML: {error}", name) from None


def exists(path: Path) -> bool:
    """False also for text that cannot be a path at all."""
    try:
        return path.exists()
    except OSError:
        return False


def parse_document(text: str, path: str, name: str) -> object:
    # As a file comes out of a web page or a chat. Blanking the fences keeps the lines' numbers.
    text = re.sub(r"(?m)^```.*", "", text.replace("\N{NO-BREAK SPACE}", " "))
    if not text.strip():
        raise BadInputError("the file is empty", name)
    suffix = Path(path).suffix.lower()
    if suffix == ".json":
        return parse_json(text, name)
    return parse_toml(text, name) if suffix == ".toml" else parse_yaml(text, name)


def read_document(path: str) -> Document | None:
    if path != "-" and not exists(Path(path)):
        return None
    name = "standard input" if path == "-" else path
    return Document(name, parse_document(read_text(path), path, name))


def read_script(path: str) -> str | None:
    return read_text(path) if exists(Path(path)) else None
