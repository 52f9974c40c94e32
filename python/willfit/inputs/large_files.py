"""Parts of files that are too large to read whole: on this machine, in the hub's cache, or on the hub."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from willfit.errors import BadInputError
from willfit.inputs.documents import exists
from willfit.inputs.flaws import Flaws
from willfit.inputs.hub import TIMEOUT_SECONDS, Answer, describe_failure, in_time

PARTIAL_CONTENT = 206


class Part(NamedTuple):
    data: bytes
    file_size: int


def expanded(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def on_disk(path: Path, offset: int, size: int) -> Part | None:
    if not exists(path) or not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return Part(file.read(size), path.stat().st_size)
    except OSError as error:
        raise BadInputError(f"cannot be read: {error.strerror}", str(path)) from None


def names_below(folder: Path) -> list[str]:
    return sorted(
        Path(root, name).relative_to(folder).as_posix() for root, _, names in os.walk(folder) for name in names
    )


def snapshots(repository: str) -> list[Path]:
    """The cache keeps a folder for each revision. That of the main branch comes first."""
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE, "models--" + repository.replace("/", "--"))
    if not exists(folder / "snapshots"):
        return []
    main = on_disk(folder / "refs" / "main", 0, 64)
    return sorted(
        (folder / "snapshots").iterdir(), key=lambda each: (not main or each.name.encode() != main.data, each)
    )


def on_hub(repository: str, path: str, offset: int, size: int) -> Part:
    import urllib.request

    from huggingface_hub import hf_hub_url, utils

    request = urllib.request.Request(hf_hub_url(repository, path))
    request.add_header("Range", f"bytes={offset}-{offset + size - 1}")
    # Large files are redirected to another host, which must not see the token.
    for name, value in utils.build_hf_headers().items():  # type: ignore[attr-defined]
        request.add_unredirected_header(name, value)
    with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as answer:
        if answer.status == PARTIAL_CONTENT:
            file_size = int(answer.headers.get("Content-Range", "").rpartition("/")[2])
        else:  # a mirror that ignores ranges sends the file from its start
            file_size = int(answer.headers.get("Content-Length", ""))
            answer.read(offset)
        data = answer.read(size)
    if len(data) != min(size, file_size - offset):
        raise OSError("its answer broke off")
    return Part(data, file_size)


def ask_hub(repository: str, question: Callable[[], Answer], flaws: Flaws) -> Answer | None:
    """A failure is noted, and that repository is then left alone."""
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE or repository in flaws.hub_failures:
        return None
    try:
        return in_time(question)
    except Exception as error:
        flaws.hub_failures[repository] = describe_failure(error)
        return None


def names_on_hub(repository: str) -> list[str]:
    from huggingface_hub import model_info

    return [file.rfilename for file in model_info(repository).siblings or []]


def read_part(repository: str, path: str, offset: int, size: int, flaws: Flaws) -> Part | None:
    if not repository:
        return on_disk(expanded(path), offset, size)
    for snapshot in snapshots(repository):
        if part := on_disk(snapshot / path, offset, size):
            return part
    return ask_hub(repository, lambda: on_hub(repository, path, offset, size), flaws)


def list_names(repository: str, path: str, flaws: Flaws) -> list[str]:
    if not repository:
        return names_below(expanded(path))
    names = {name for snapshot in snapshots(repository) for name in names_below(snapshot)}
    names.update(ask_hub(repository, lambda: names_on_hub(repository), flaws) or [])
    start = f"{path}/" if path else ""
    return sorted(name.removeprefix(start) for name in names if name.startswith(start))
