"""Files of one key a line that are known by their names: WSL's .wslconfig, Ollama's Modelfile and systemd's units."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from willfit.errors import BadInputError
from willfit.inputs.documents import Document, LocatedDict, exists, read_text


def is_wslconfig(path: str) -> bool:
    return "wslconfig" in Path(path).name.lower()


def is_modelfile(path: str) -> bool:
    return "modelfile" in Path(path).name.lower().split(".")


def is_unit(path: str) -> bool:
    return Path(path).suffix.lower() == ".service" or Path(path).name == "override.conf" or ".service.d/" in path


def located(entries: Sequence[tuple[str, object, int]]) -> LocatedDict:
    result = LocatedDict({key: value for key, value, _ in entries})
    result.lines = {key: line for key, _, line in entries}
    return result


def parse_wslconfig(text: str, name: str) -> LocatedDict:
    """Keys are `section.key`. configparser would take an indented key for more of the last value, and has no lines."""
    entries: list[tuple[str, str, int]] = []
    section = ""
    for number, written in enumerate(text.splitlines(), 1):
        line = written.partition("#")[0].strip()
        key, equals, value = line.partition("=")
        if not line or line.startswith((";", "```")):
            continue
        if line.startswith("[") and line.endswith("]"):
            section = line[1:-1].strip()
        elif equals and section:
            entries.append((f"{section}.{key.strip()}".lower(), value.strip().strip('"'), number))
        else:
            problem = "stands above the first section. Put [wsl2] before it" if equals else "is not key=value"
            raise BadInputError(f"{line[:40]!r} {problem}", f"{name}:{number}")
    return located(entries)


def parse_modelfile(text: str) -> LocatedDict:
    """FROM, ADAPTER and each PARAMETER. Templates and prompts are left out, with their lines kept."""
    text = re.sub(r'(?s)""".*?"""', lambda quoted: "\n" * quoted[0].count("\n"), text)
    entries: list[tuple[str, str, int]] = []
    for number, line in enumerate(text.splitlines(), 1):
        if found := re.match(r"(?i)\s*(?:(from|adapter)|parameter\s+(\w+))\s+(\S.*)", line):
            entries.append((found[2] or found[1].upper(), found[3].strip().strip('"'), number))
    return located(entries)


def parse_unit(text: str, name: str) -> LocatedDict:
    """Its [Service]. All Environment lines make one mapping, and so do the paths of its EnvironmentFile lines."""
    plain: list[tuple[str, object, int]] = []
    lists: dict[str, list[tuple[str, object, int]]] = {"Environment": [], "EnvironmentFile": []}
    section = ""
    text = re.sub(r"(?m)^[ \t]*[#;].*", "", "\n".join(text.splitlines()))
    for found in re.finditer(r"(?m)^[ \t]*(?:\[(\w+)\]|(\w+)[ \t]*=((?:.*\\\n+)*.*))", text):
        section, key = found[1] or section, found[2]
        line, value = text.count("\n", 0, found.start()) + 1, (found[3] or "").replace("\\\n", " ").strip()
        if not section:
            raise BadInputError(
                f"systemd ignores {key} above the first section. Put [Service] before it", f"{name}:{line}"
            )
        if section != "Service" or not key:
            continue
        if key not in lists:
            plain = [*plain, (key, value, line)] if value else [each for each in plain if each[0] != key]
            continue
        try:
            words = shlex.split(value)
        except ValueError as error:
            raise BadInputError(str(error).lower(), f"{name}:{line}") from None
        valid = [word for word in words if key != "Environment" or re.match(r"\w+=", word)]  # systemd skips the rest
        lists[key] = [*lists[key], *((*word.partition("=")[::2], line) for word in valid)] if words else []
    return located([("Service", located([*plain, *((key, located(each), 0) for key, each in lists.items())]), 1)])


def read(path: str) -> Document | None:
    """None for any other file."""
    if not (is_wslconfig(path) or is_modelfile(path) or is_unit(path)) or not exists(Path(path)):
        return None
    text = read_text(path)
    if is_unit(path):
        return Document(path, parse_unit(text, path))
    return Document(path, parse_wslconfig(text, path) if is_wslconfig(path) else parse_modelfile(text))
