"""Reads the job as `check` does, in a process of its own: a fault or a slow disk there cannot reach the watcher."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO, Any

from willfit import _core
from willfit.errors import WillfitError
from willfit.inputs.documents import Document, exists
from willfit.inputs.sources import Sources
from willfit.request import Request, command_words


def is_stream(path: str) -> bool:
    return path == "-" or (exists(Path(path)) and not Path(path).is_file() and not Path(path).is_dir())


class JobSources(Sources):
    """With the job's own package versions. It leaves pipes alone, since what it read the job would miss."""

    def __init__(self, versions: dict[str, str]) -> None:
        super().__init__()
        self.versions = versions
        read_script = self.script_text
        self.script_text = lambda path: None if is_stream(path) else read_script(path)  # type: ignore[assignment]

    def document(self, path: str) -> Document | None:
        return None if is_stream(path) else super().document(path)

    def installed_version(self, package: str) -> str | None:
        return self.versions.get(package) if self.versions else super().installed_version(package)


def read_job(command: list[str], versions: dict[str, str], has_cards: bool) -> dict[str, Any]:
    record: dict[str, Any] = {"type": "job"}
    try:
        request, sources = Request(command=command_words(command), in_use="0"), JobSources(versions)
        settings = _core.gather(request, sources)["settings"]
        record["settings"] = {name: setting["value"] for name, setting in settings.items() if setting["known"]}
        if has_cards:
            record["check"] = _core.check(request, sources)
            record["settings"] = record["check"].pop("settings")  # with those of the files that it refers to
    except WillfitError as error:
        record["reason"] = error.message.partition("\n")[0]
    return record


class Forecast:
    """One such reading, under way."""

    def __init__(self, command: list[str], versions: dict[str, str], has_cards: bool) -> None:
        self.answer: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as question:
            question.write(json.dumps([command, versions, has_cards]).encode())
            question.seek(0)
            # With this process's own path, so that no module in the job's folder is taken for one of willfit's.
            path = [str(Path(__file__).parents[2]), *sys.path[1:]]
            self.process = subprocess.Popen(
                [sys.executable, "-c", f"import sys; sys.path[:] = {path!r}; import {__name__} as it; it.main()"],
                stdin=question,
                stdout=self.answer,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"HF_HUB_OFFLINE": "1"},
                start_new_session=True,
            )

    def record(self, patience: float) -> dict[str, Any] | None:
        """None while it is still at work."""
        try:
            self.process.wait(patience)
        except subprocess.TimeoutExpired:
            return None
        with self.answer:
            self.answer.seek(0)
            try:
                return dict(json.load(self.answer))
            except ValueError:
                return {"type": "job", "reason": "willfit failed while it read the job."}


def main() -> None:
    json.dump(read_job(*json.load(sys.stdin)), sys.stdout)
