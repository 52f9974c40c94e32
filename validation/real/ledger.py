"""The account of live storages."""

import sys
import weakref
from pathlib import Path
from types import FrameType
from typing import Any

import torch

NEVER = 2**31 - 1


def round_up(count: int, step: int = 512) -> int:
    return -(-count // step) * step


def caller() -> str:
    """The innermost function outside torch and the tracer."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("torch.", "validation.real.")):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno} {frame.f_code.co_name}" if frame else ""


class Ledger:
    """Keeps the highest requested bytes of each phase, and every allocation in the form of `willfit._core.trace`."""

    def __init__(self, with_callers: bool) -> None:
        self.with_callers = with_callers
        self.phase = "load"
        self.peaks: dict[str, int] = {}
        self.tensors: list[list[Any]] = []
        self.now = 0
        self.live: dict[int, tuple[weakref.ref[Any], list[Any]]] = {}
        self.unknown: set[int] = set()  # storages whose values were never computed
        self.zeros: set[int] = set()  # those of them that still hold only zeros

    def enter(self, phase: str) -> None:
        self.phase = phase
        self.peaks[phase] = max(self.peaks.get(phase, 0), self.now)

    def add(self, name: str, size: int, shape: list[int], dtype: str) -> list[Any]:
        place = f"{caller()}: " if self.with_callers else ""
        entry = [place + name, shape, dtype, round_up(size), self.phase, NEVER]
        self.tensors.append(entry)
        self.now += round_up(size)
        self.enter(self.phase)
        return entry

    def remove(self, entry: list[Any]) -> None:
        entry[5] = len(self.tensors)
        self.now -= entry[3]

    def scratch(self, name: str, size: int) -> None:
        if size:
            self.remove(self.add(f"inside {name}", size, [size], "uint8"))

    def adopt(self, tensor: torch.Tensor, name: str) -> None:
        """Counts the tensor's storage from now until it dies."""
        storage = tensor.untyped_storage()
        address = storage._cdata
        if address not in self.live:
            entry = self.add(name, storage.nbytes(), list(tensor.shape), str(tensor.dtype).removeprefix("torch."))
            self.live[address] = weakref.ref(storage, lambda _: self.release(address)), entry

    def release(self, address: int) -> None:
        entry = self.live.pop(address)[1]
        if entry[5] == NEVER:
            self.remove(entry)
        self.unknown.discard(address)
        self.zeros.discard(address)

    def empty(self, tensor: torch.Tensor) -> None:
        """`storage.resize_(0)`"""
        entry = self.live[tensor.untyped_storage()._cdata][1]
        if entry[5] == NEVER:
            self.remove(entry)

    def refill(self, tensor: torch.Tensor) -> None:
        address = tensor.untyped_storage()._cdata
        handle, entry = self.live[address]
        if entry[5] != NEVER:
            self.live[address] = handle, self.add("gathered", entry[3], entry[1], entry[2])

    def restart_peaks(self) -> None:
        """Forgets the temporaries of building a model and its adapters, most of which a real job has on the host."""
        self.peaks = {self.phase: self.now}
        self.tensors = [entry for entry in self.tensors if entry[5] == NEVER]
