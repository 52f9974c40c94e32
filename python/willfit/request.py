from collections.abc import Sequence
from typing import NamedTuple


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
    dataset_tokens: str = ""
    dataset_size: str = ""
    nodes: int | None = None
    longest_row: int | None = None
    use_environment: bool = True
