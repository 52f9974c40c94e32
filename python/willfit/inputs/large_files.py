"""Parts of files that are too large to read whole: on this machine, in the hub's cache, or on the hub."""

import os
from pathlib import Path
from typing import NamedTuple

from willfit.errors import BadInputError
from willfit.inputs.documents import exists
from willfit.inputs.hub import TIMEOUT_SECONDS, in_time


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
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE, "models--" + repository.replace("/", "--"), "snapshots")
    return sorted(folder.iterdir()) if exists(folder) else []


def on_hub(repository: str, path: str, offset: int, size: int) -> Part | None:
    import http.client
    import urllib.request

    from huggingface_hub import constants, get_token, hf_hub_url

    if constants.HF_HUB_OFFLINE:
        return None
    try:
        request = urllib.request.Request(hf_hub_url(repository, path))
        request.add_header("Range", f"bytes={offset}-{offset + size - 1}")
        if token := get_token():  # large files are redirected to another host, which must not see it
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as answer:
            if answer.status == http.HTTPStatus.PARTIAL_CONTENT:
                file_size = int(answer.headers.get("Content-Range", "").rpartition("/")[2])
            else:  # a mirror that ignores ranges sends the file from its start
                file_size = int(answer.headers.get("Content-Length", ""))
                answer.read(offset)
            data = answer.read(size)
    except (OSError, ValueError, http.client.HTTPException):
        return None
    return Part(data, file_size) if len(data) == min(size, file_size - offset) else None


def names_on_hub(repository: str) -> list[str]:
    from huggingface_hub import constants, model_info

    if constants.HF_HUB_OFFLINE:
        return []
    try:
        return [file.rfilename for file in in_time(lambda: model_info(repository)).siblings or []]
    except Exception:  # the HTTP library, and so its errors, differs between releases of huggingface_hub
        return []


def read_part(repository: str, path: str, offset: int, size: int) -> Part | None:
    if not repository:
        return on_disk(expanded(path), offset, size)
    for snapshot in snapshots(repository):
        if part := on_disk(snapshot / path, offset, size):
            return part
    return on_hub(repository, path, offset, size)


def list_names(repository: str, path: str) -> list[str]:
    if not repository:
        return names_below(expanded(path))
    cached = [name for snapshot in snapshots(repository) for name in names_below(snapshot)]
    start = f"{path}/" if path else ""
    return sorted(name.removeprefix(start) for name in {*cached, *names_on_hub(repository)} if name.startswith(start))
