import shlex
from collections.abc import Sequence
from typing import NamedTuple

from willfit.errors import BadInputError


def command_words(command: list[str]) -> list[str]:
    """A launch line may also come as one quoted word."""
    if len(command) != 1:
        return command
    try:
        return shlex.split(command[0].replace("\\\n", " "))
    except ValueError as error:
        raise BadInputError(str(error).lower(), "the command") from None


class Request(NamedTuple):
    """What the user asked. An empty string is an option left out."""

    arguments: Sequence[str] = ()
    files: Sequence[str] = ()
    command: Sequence[str] = ()
    versions: Sequence[str] = ()
    changes: Sequence[tuple[str, object]] = ()
    model: str = ""
    framework: str = ""
    gpus: str = ""
    machine: str = ""
    in_use: str = ""
    host_ram: str = ""
    shm: str = ""
    system: str = ""
    wslconfig: str = ""
    image_size: str = ""
    data: str = ""
    tokenizer: str = ""
    service: str = ""
    wired_limit: str = ""
    dataset_tokens: str = ""
    dataset_size: str = ""
    nodes: int | None = None
    longest_row: int | None = None
    use_environment: bool = True
    repair: str = ""  # what was mended in a pasted command
