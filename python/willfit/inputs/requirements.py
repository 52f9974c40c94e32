"""A requirements or lock file, as one requirement a line."""

from pathlib import Path
from typing import Any

from willfit.errors import BadInputError
from willfit.inputs import documents


def of_pipenv(lock: Any) -> list[str]:
    return [name + pin.get("version", "") for name, pin in lock.get("default", {}).items()]


def of_toml(toml: Any) -> list[str]:
    locked = toml.get("package", toml.get("packages", []))  # uv and Poetry, or pylock.toml
    lines = [f"{package['name']}=={package['version']}" for package in locked if "version" in package]
    return lines or list(toml.get("project", {}).get("dependencies", []))


def read_requirements(path: str) -> list[str]:
    text = documents.read_text(path)
    try:
        if Path(path).name == "Pipfile.lock":
            return of_pipenv(documents.parse_json(text, path))
        return of_toml(documents.parse_toml(text, path)) if path.endswith((".lock", ".toml")) else text.splitlines()
    except (AttributeError, KeyError, TypeError):
        raise BadInputError("its packages are not laid out as pip, uv, Poetry or Pipenv write them", path) from None
