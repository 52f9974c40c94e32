"""The files of `--html` and `--snapshot`. Each replaces only a file of its own kind, so a slip loses nothing."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from willfit.errors import BadInputError

# Each is among the first bytes of such a file.
SIGNATURES = {"--html": b'<meta name="generator" content="willfit">', "--snapshot": b"simulated_by"}
HEAD_BYTES = 128


def require_free(path: str, option: str) -> Path:
    target = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    try:
        if path == "-" or target.is_dir():
            raise BadInputError(f"'{path}' is not the name of a file", option)
        if not target.parent.is_dir():
            raise BadInputError(f"there is no folder {target.parent}", option)
        if not target.is_file():
            return target
        with target.open("rb") as file:
            head = file.read(HEAD_BYTES)
    except OSError as error:
        raise BadInputError(f"{path} cannot be written: {error.strerror}", option) from None
    if head and SIGNATURES[option] not in head:
        raise BadInputError(f"{path} is there already, and {option} did not write it. Name another file", option)
    return target


def add_option(add_argument: Callable[..., object], option: str, meaning: str) -> None:
    """The file is looked at as the options are read, before the work starts."""
    add_argument(option, type=lambda path: str(require_free(path, option)), metavar="FILE", help=meaning)


def save(path: str, content: bytes, option: str) -> None:
    try:
        require_free(path, option).write_bytes(content)
    except OSError as error:
        raise BadInputError(f"{path} cannot be written: {error.strerror}", option) from None


def save_page(path: str, page: str) -> None:
    save(path, page.encode(), "--html")


def save_snapshot(path: str, snapshot: dict[str, Any]) -> None:
    import pickle

    # PyTorch's viewer has an unpickler of its own, which refuses later protocols.
    save(path, pickle.dumps({"simulated_by": "willfit"} | snapshot, protocol=4), "--snapshot")
