"""Each NVIDIA card and its processes, from the driver. Asking starts no CUDA context, and takes no memory on a card."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pynvml

from willfit.inputs.cards import as_text, capacity_and_use


class Gpus:
    """A call that fails gives None, and is noted once."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self.note = note
        self.noted: set[str] = set()
        self.handles: dict[int, object] = {}

    def ask(self, what: str, call: Callable[..., Any], *arguments: object) -> Any:
        try:
            return call(*arguments)
        except pynvml.NVMLError as error:
            problem = f"The driver could not {what}: {error}."
            if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND and problem not in self.noted:
                self.noted.add(problem)
                self.note(problem)
            return None

    def memory(self, index: int) -> tuple[int | None, int | None]:
        found = self.ask(f"tell the memory of GPU {index}", capacity_and_use, pynvml, self.handles[index])
        return found or (None, None)

    def describe(self) -> list[dict[str, object]]:
        """Empty where there is no driver."""

        def count() -> int:
            pynvml.nvmlInit()
            return int(pynvml.nvmlDeviceGetCount())

        cards: list[dict[str, object]] = []
        for index in range(self.ask("start", count) or 0):
            handle = self.ask(f"open GPU {index}", pynvml.nvmlDeviceGetHandleByIndex, index)
            if handle is None:
                continue
            self.handles[index] = handle
            name = as_text(self.ask(f"name GPU {index}", pynvml.nvmlDeviceGetName, handle) or "")
            uuid = as_text(self.ask(f"name GPU {index}", pynvml.nvmlDeviceGetUUID, handle) or "")
            capacity, used = self.memory(index)
            cards.append({"index": index, "name": name, "uuid": uuid, "capacity_bytes": capacity, "used_bytes": used})
        return cards

    def read(self, index: int) -> dict[str, object]:
        """In a container the driver gives the host's process ids, and under WSL no sizes."""
        listing = pynvml.nvmlDeviceGetComputeRunningProcesses
        listed = self.ask(f"list the processes of GPU {index}", listing, self.handles[index])
        is_hidden = listed is None or any(
            process.usedGpuMemory is None or not Path(f"/proc/{process.pid}").exists() for process in listed
        )
        return {
            "index": index,
            "used_bytes": self.memory(index)[1],
            "processes": [[process.pid, process.usedGpuMemory or 0] for process in listed or []],
            "hidden": is_hidden,
        }

    def sample(self) -> list[dict[str, object]]:
        return [self.read(index) for index in self.handles]
