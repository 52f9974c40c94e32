"""The keywords of the Python API, and the command line that they stand for."""

import json
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from willfit.errors import BadInputError

PathLike: TypeAlias = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The options of the commands, with `_` for `-`. None is the same as leaving one out."""

    command: str | Sequence[str] | None  # what follows `--`
    gpus: str | None
    machine: str | None
    nodes: int | None
    in_use: str | int | None  # a size with its unit, or a count of bytes
    host_ram: str | int | None
    shm: str | int | None
    wired_limit: str | int | None
    os: str | None
    service: str | None
    model: PathLike | None
    framework: str | None
    versions: Mapping[str, str] | Sequence[PathLike] | PathLike | None  # `--with`
    no_environment: bool | None
    set: Mapping[str, object] | None
    longest_row: int | None
    image_size: str | None
    data: PathLike | None
    tokenizer: PathLike | None
    dataset_tokens: str | float | None
    dataset_size: str | int | None


SIZES = ("in_use", "host_ram", "shm", "wired_limit", "dataset_size")


def flag(name: str, value: object) -> list[str]:
    word = str(value)
    return [f"--{name}={word}"] if word.startswith("-") else [f"--{name}", word]


def change(key: str, value: object) -> str:
    try:
        return f"{key}={json.dumps(value, default=os.fspath, ensure_ascii=False)}"
    except (TypeError, ValueError):
        raise BadInputError(
            f"{key} must be plain data, such as a string or a number, and is {value!r}", "set"
        ) from None


def words_of(name: str, value: Any) -> list[str]:
    if name == "set":
        return [word for key, each in dict(value).items() for word in flag(name, change(key, each))]
    if name == "versions":
        if isinstance(value, Mapping):
            value = [f"{package}=={version}" for package, version in value.items()]
        return [
            word for each in ([value] if isinstance(value, str | os.PathLike) else value) for word in flag("with", each)
        ]
    if name == "no_environment":
        return ["--no-environment"] if value else []
    return flag(name.replace("_", "-"), f"{value}B" if name in SIZES and isinstance(value, int) else value)


def as_arguments(files: Iterable[PathLike], options: Options, own: Sequence[str] = ()) -> list[str]:
    """`own` are a command's own options, as words."""
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"there is no option {name!r}, only {', '.join(Options.__annotations__)}")
    paths = [os.fspath(file) for file in files]
    arguments = [f"./{path}" if path.startswith("-") and path != "-" else path for path in paths]
    for name, value in options.items():
        if name != "command" and value is not None:
            arguments += words_of(name, value)
    command = options.get("command") or []
    if isinstance(command, str):
        return [*arguments, *own, "--", command]
    return [*arguments, *own, *(["--", shlex.join(map(str, command))] if command else [])]
