"""YAML, JSON and TOML as plain data. Nothing in a file is ever run."""

import bisect
import contextlib
import json
import json.decoder
import json.scanner
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

from willfit.errors import BadInputError
from willfit.inputs.flaws import Flaws, Repeat
from willfit.inputs.limits import LARGEST_FILE, require_few, require_short, require_small_toml, too_deep
from willfit.inputs.repairs import Pasted, repair_code, repair_json, repair_yaml

QUICKLY_SCANNED = 20_000  # letters. Longer YAML is held to the limits before its repair, which is slow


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


def parse_json(text: str, name: str, with_lines: bool = True, flaws: Flaws | None = None) -> object:
    breaks = [found.start() for found in re.finditer("\n", text)] if with_lines else []

    def parse_object(start: tuple[str, int], strict: bool, scan: Any, *_: object) -> tuple[LocatedDict, int]:
        lines: list[int] = []

        def scan_value(string: str, index: int) -> Any:
            lines.append(bisect.bisect(breaks, index) + 1)
            return scan(string, index)

        pairs, end = json.decoder.JSONObject(start, strict, scan_value, None, list)  # type: ignore[attr-defined]
        result = LocatedDict()
        result.lines = {}
        for (key, value), line in zip(pairs, lines, strict=True):
            if flaws and key in result:
                flaws.add_repeat(Repeat(name, key, result.lines[key], line, value == result[key]))
            result[key], result.lines[key] = value, line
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
    except RecursionError:
        raise too_deep(name) from None
    except ValueError as error:
        raise BadInputError(f"broken JSON: {error}", name) from None


def parse_yaml(text: str, name: str, with_lines: bool = True, flaws: Flaws | None = None) -> object:
    import yaml

    from willfit.inputs.yaml_survey import survey

    for repeat in survey(text, name):
        if flaws:
            flaws.add_repeat(repeat)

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
    except RecursionError:
        raise too_deep(name) from None
    except (yaml.YAMLError, ValueError) as error:
        raise BadInputError(f"broken YAML: {str(error).splitlines()[0]}", name) from None


def parse_toml(text: str, name: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(text)
    except RecursionError:
        raise too_deep(name) from None
    except ValueError as error:
        raise BadInputError(f"broken TOML: {error}", name) from None


def exists(path: Path) -> bool:
    """False also for text that cannot be a path at all."""
    try:
        return path.exists()
    except OSError:
        return False


def repaired(text: str, suffix: str, name: str) -> Pasted:
    pasted = Pasted(text, name)
    pasted.unfence(quoting=['"""', "'''"] if suffix == ".toml" else [], one_block=True)
    if suffix not in (".json", ".toml") and len(text) > QUICKLY_SCANNED:
        from willfit.inputs.yaml_survey import survey

        survey(pasted.text, name)
    {".json": repair_json, ".toml": repair_code}.get(suffix, repair_yaml)(pasted)
    return pasted


def parse_document(text: str, path: str, name: str, flaws: Flaws | None = None) -> object:
    require_short(text, name)
    suffix = Path(path).suffix.lower()
    pasted = repaired(text, suffix, name)
    if not pasted.text.strip():
        raise BadInputError("the file is empty", name)
    content: object
    if suffix == ".json":
        with contextlib.suppress(RecursionError, ValueError):  # the quick parser counts, and the other one explains
            require_few(json.loads(pasted.text), name)
        content = parse_json(pasted.text, name, flaws=flaws)
    elif suffix == ".toml":
        require_small_toml(text, name)
        content = parse_toml(pasted.text, name)
        require_few(content, name)
    else:
        content = parse_yaml(pasted.text, name, flaws=flaws)
    if flaws:
        flaws.add_repair(pasted.repair())
    return content


def read_document(path: str, flaws: Flaws | None = None) -> Document | None:
    if path != "-" and not exists(Path(path)):
        return None
    name = "standard input" if path == "-" else path
    return Document(name, parse_document(read_text(path), path, name, flaws))


def read_script(path: str) -> str | None:
    return read_text(path) if exists(Path(path)) else None
