"""Answers the core's questions about the world. core/settings/sources.h states each one's contract."""

import functools
import os
import shutil
import sys
from pathlib import Path

from willfit.inputs import cards, cgroup, documents, key_files, large_files, models
from willfit.inputs.documents import Document
from willfit.inputs.flaws import Flaws, Repair
from willfit.inputs.syntax import Node

SHM = Path("/dev/shm")


def parse_script(text: str, language: str, name: str, flaws: Flaws) -> Node:
    if language == "shell":
        from willfit.inputs.shell_syntax import parse_shell

        return parse_shell(text, name, flaws)
    from willfit.inputs.python_syntax import parse_notebook, parse_python

    return (parse_notebook if language == "notebook" else parse_python)(text, name, flaws)


class Sources:
    """The core may read a job several times, so what is slow, or can be read only once, is kept."""

    def __init__(self, command_repair: str = "") -> None:
        self.flaws = Flaws()
        if command_repair:
            self.flaws.add_repair(Repair("The command", command_repair, False))
        self.read_document = functools.cache(functools.partial(documents.read_document, flaws=self.flaws))
        self.script_text = functools.cache(documents.read_script)
        self.parse_script = functools.cache(functools.partial(parse_script, flaws=self.flaws))
        self.ask_hub = functools.cache(models.on_hub)
        self.probe_cards = functools.cache(cards.probe)
        self.read_part = functools.cache(functools.partial(large_files.read_part, flaws=self.flaws))
        self.list_names = functools.cache(functools.partial(large_files.list_names, flaws=self.flaws))
        self.surveys: dict[object, object] = {}  # of data files, which the core keeps here

    def document(self, path: str) -> Document | None:
        return key_files.read(path) or self.read_document(path)

    def parse_json(self, written: bytes, where: str) -> object:
        return documents.parse_json(written.decode(errors="replace"), where, with_lines=False)

    def parse_document(self, text: str, path: str, name: str) -> object:
        return documents.parse_document(text, path, name, self.flaws)

    def requirements(self, path: str) -> list[str] | None:
        if not documents.exists(Path(path)) or Path(path).is_dir():
            return None
        from willfit.inputs.requirements import read_requirements

        return read_requirements(path)

    def local_model(self, name: str) -> Document | None:
        return models.on_disk(name) or models.in_cache(name)

    def known_models(self) -> list[str]:
        return list(models.known())

    def known_model(self, name: str) -> Document | None:
        return Document(name, models.known()[name]) if name in models.known() else None

    def hub_model(self, name: str) -> Document:
        failure = self.flaws.hub_failures.get(name)
        return Document(name, failure) if failure else self.ask_hub(name)

    def model_file(self, name: str, file: str, on_hub: bool) -> Document | None:
        if not on_hub:
            return models.file_on_disk(name, file) or models.in_cache(name, file)
        document = self.ask_hub(name, file)
        return None if isinstance(document.content, str) else document

    def file_part(self, repository: str, path: str, offset: int, size: int) -> large_files.Part | None:
        return self.read_part(repository, path, offset, size)

    def file_names(self, repository: str, path: str) -> list[str]:
        return self.list_names(repository, path)

    def open_data(self, path: str, tokenizer: str, chat_template: str) -> object:
        from willfit.inputs.data import DataFile

        return DataFile(path, tokenizer, chat_template)

    def system(self) -> str:
        if sys.platform == "win32":
            return "windows"
        return "wsl" if "microsoft" in os.uname().release.lower() else "linux"

    def installed_version(self, package: str) -> str | None:
        from importlib import metadata

        try:
            return metadata.version(package)
        except metadata.PackageNotFoundError:
            return None

    def variable(self, name: str) -> str | None:
        value = os.environ.get(name)
        if value and name == "CUDA_VISIBLE_DEVICES" and ("GPU-" in value or "MIG-" in value):
            return cards.as_numbers(value, self.cards())
        return value

    def cards(self) -> list[cards.Card]:
        return self.probe_cards()

    def shm(self) -> int:
        return shutil.disk_usage(SHM).total if SHM.is_dir() else 0

    def host_ram(self) -> int:
        installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 0
        return min(installed, cgroup.memory_limit() or installed)
