"""Asks willfit about a job, in this process."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from willfit import _core
from willfit.commands import Parser, check
from willfit.inputs.documents import Document
from willfit.inputs.large_files import Part
from willfit.inputs.sources import Sources
from willfit.request import Request


class OfflineSources(Sources):
    """Stays off the hub, knows some further models, and remembers the config that it last gave."""

    def __init__(self, models: Mapping[str, dict[str, Any]] | None = None) -> None:
        super().__init__()
        self.models = models or {}
        self.config: Any = None

    def remember(self, document: Document | None) -> Document | None:
        self.config = document.content if document else self.config
        return document

    def local_model(self, name: str) -> Document | None:
        return self.remember(Document(name, self.models[name]) if name in self.models else super().local_model(name))

    def known_model(self, name: str) -> Document | None:
        return self.remember(super().known_model(name))

    def hub_model(self, name: str) -> Document:
        return Document(name, "Validation stays off the hub.")

    def file_part(self, repository: str, path: str, offset: int, size: int) -> Part | None:
        return None if repository else super().file_part(repository, path, offset, size)

    def file_names(self, repository: str, path: str) -> list[str]:
        return [] if repository else super().file_names(repository, path)


def request_of(arguments: list[str]) -> Request:
    """`arguments` are those of willfit, with or without the word `check`."""
    words = arguments[1:] if arguments[:1] == ["check"] else arguments
    return check.parse(Parser(prog="willfit check"), words)[0]._replace(use_environment=False)


@contextlib.contextmanager
def among_files(files: Mapping[str, str]) -> Iterator[None]:
    """Works in a fresh folder that holds only these."""
    before = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(before)


def answer_row(row: Mapping[str, Any], sources: Sources | None = None) -> dict[str, Any]:
    with among_files(row.get("files") or {}):
        return _core.check(request_of(row["args"]), sources or OfflineSources())
