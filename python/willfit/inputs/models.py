"""A model's config.json: on disk, among the shapes that ship with willfit, or on the hub."""

import functools
import json
import os
from pathlib import Path
from typing import Any

from willfit.inputs import hub
from willfit.inputs.documents import Document, exists, parse_json, read_text


def read_config(path: Path | str, name: str | None = None) -> Document:
    name = name or str(path)
    return Document(name, parse_json(read_text(str(path)), name))


def places_of(name: str) -> list[Path]:
    """Where a model's folder may be. The last is the name itself, which may also be a file."""
    folders = [Path(root, name) for root in os.environ.get("WILLFIT_MODEL_PATH", "").split(os.pathsep) if root]
    return [*folders, Path(os.path.expanduser(name))]  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def first_config(paths: list[Path]) -> Document | None:
    return next((read_config(path) for path in paths if exists(path) and not path.is_dir()), None)


def on_disk(name: str) -> Document | None:
    places = places_of(name)
    return first_config([*(folder / "config.json" for folder in places), places[-1]])


def file_on_disk(name: str, file: str) -> Document | None:
    return first_config([(place.parent if place.name == "config.json" else place) / file for place in places_of(name)])


def in_cache(name: str, file: str = "config.json") -> Document | None:
    from huggingface_hub import constants

    # The look-up itself takes a slow import, which most names can be spared.
    if not exists(Path(constants.HF_HUB_CACHE, "models--" + name.replace("/", "--"))):
        return None
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(name, file)
    return read_config(path, f"{name}/{file}") if isinstance(path, str) else None


@functools.cache
def known() -> dict[str, Any]:
    """Each id's shapes. One line of the file serves all the ids that share them."""
    lines = Path(__file__).with_name("known_models.jsonl").read_text(encoding="utf-8").splitlines()
    return {name: row["config"] for row in map(json.loads, lines) for name in row["ids"]}


def on_hub(name: str, file: str = "config.json") -> Document:
    """On failure the content is a sentence that says why."""
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        return Document(name, "HF_HUB_OFFLINE keeps willfit off the hub.")
    try:
        path = hub.download(name, file)
    except Exception as error:
        reason = hub.describe_failure(error)
        if reason == hub.REASONS["EntryNotFound"]:
            reason = f"Its repository has no {file}."
    else:
        return read_config(path, f"{name}/{file}")
    return Document(name, reason)
