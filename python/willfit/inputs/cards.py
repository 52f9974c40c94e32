"""The NVIDIA cards of this machine."""

import contextlib
from typing import Any, NamedTuple

from willfit.errors import BadInputError


class Card(NamedTuple):
    name: str
    capacity: int
    in_use: int
    compute_capability: int
    uuid: str = ""


def as_text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name


def capacity_and_use(nvml: Any, handle: object) -> tuple[int, int]:
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle, version=nvml.nvmlMemory_v2)
        # Releases of nvml.h disagree on whether `used` holds the reserve.
        return memory.total - memory.reserved, max(memory.total - memory.reserved - memory.free, 0)
    except nvml.NVMLError:  # drivers before 510 count their own reserve as used
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
        return memory.total, memory.used


def instances(nvml: Any, card: object) -> list[object]:
    """A card in MIG mode is of use only through its instances, and its own figures are for them all."""
    found = []
    with contextlib.suppress(nvml.NVMLError):  # most cards have no such mode
        if nvml.nvmlDeviceGetMigMode(card)[0] == nvml.NVML_DEVICE_MIG_ENABLE:
            for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(card)):
                with contextlib.suppress(nvml.NVMLError):  # an empty place
                    found.append(nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index))
    return found


def describe(nvml: Any, handle: object, card: object) -> Card:
    """`handle` is the card, or an instance of it."""
    capacity, in_use = capacity_and_use(nvml, handle)
    major, minor = nvml.nvmlDeviceGetCudaComputeCapability(card)
    name, uuid = as_text(nvml.nvmlDeviceGetName(handle)), as_text(nvml.nvmlDeviceGetUUID(handle))
    return Card(name, capacity, in_use, 10 * major + minor, uuid)


def probe() -> list[Card]:
    """Empty where there is no driver."""
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            whole = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
            return [describe(pynvml, handle, card) for card in whole for handle in instances(pynvml, card) or [card]]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            return []
        hint = "Name them, as in --gpus 1xA100-80GB"
        raise BadInputError(f"NVIDIA's driver could not describe this machine's cards: {error}. {hint}") from None


def as_numbers(visible: str, cards: list[Card]) -> str:
    """CUDA_VISIBLE_DEVICES may name a card by the start of its UUID."""

    def number(entry: str) -> str:
        return next((str(index) for index, card in enumerate(cards) if entry and card.uuid.startswith(entry)), entry)

    return ",".join(number(entry.strip()) for entry in visible.split(","))
