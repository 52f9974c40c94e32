"""The watcher's end of the hook that runs in the job's Python processes."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from willfit import _core

HOOK_FOLDER = Path(__file__).resolve().parent / "hook"


def installed_versions(folders: list[str]) -> dict[str, str]:
    """Read from the names of the job's .dist-info folders, of which the first on its path counts."""
    found: dict[str, str] = {}
    for folder in folders:
        for entry in Path(folder).glob("*.dist-info"):
            name, _, version = entry.stem.partition("-")
            found.setdefault(name.lower().replace("_", "-"), version)
    return {package: found[package] for package in _core.tracked_packages() if package in found}


class HookPipe:
    """A named pipe in a private folder. It takes no disk, and fills harmlessly if the watcher dies."""

    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="willfit-", ignore_cleanup_errors=True)
        self.path = Path(self.folder.name) / "pipe"
        os.mkfifo(self.path)
        self.pipe = os.open(self.path, os.O_RDWR | os.O_NONBLOCK)
        self.versions: dict[str, str] = {}

    def variables(self, environment: dict[str, str], snapshots: Path, keeps_stacks: bool) -> dict[str, str]:
        """What the job's environment needs. `snapshots` is the start of a snapshot's path."""
        return {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(HOOK_FOLDER), environment.get("PYTHONPATH")])),
            "WILLFIT_WATCH_PIPE": str(self.path),
            "WILLFIT_WATCH_SNAPSHOTS": str(snapshots.absolute()),
            "WILLFIT_WATCH_STACKS": "1" if keeps_stacks else "",
        }

    def records(self) -> list[dict[str, Any]]:
        try:
            lines = os.read(self.pipe, 2**20).splitlines()
        except BlockingIOError:
            return []
        records = []
        for message in map(json.loads, lines):
            if message["type"] != "packages":
                records.append(message)
            elif not self.versions:
                self.versions = installed_versions(message["folders"]) | {"python": message["python"]}
                records.append({"type": "versions", "versions": self.versions})
        return records

    def close(self) -> None:
        self.folder.cleanup()
