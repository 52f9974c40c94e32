"""The NVIDIA cards of this machine."""

from typing import Any, NamedTuple


class Card(NamedTuple):
    name: str
    capacity: int
    in_use: int
    compute_capability: int


def capacity_and_use(nvml: Any, handle: object) -> tuple[int, int]:
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle, version=nvml.nvmlMemory_v2)
        return memory.total - memory.reserved, memory.used
    except nvml.NVMLError:  # drivers before 510 count their own reserve as used
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
        return memory.total, memory.used


def describe(nvml: Any, handle: object) -> Card:
    capacity, in_use = capacity_and_use(nvml, handle)
    name = nvml.nvmlDeviceGetName(handle)
    major, minor = nvml.nvmlDeviceGetCudaComputeCapability(handle)
    return Card(name.decode() if isinstance(name, bytes) else name, capacity, in_use, 10 * major + minor)


def probe() -> list[Card]:
    """Empty where there is no driver, or it does not answer."""
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            return [describe(pynvml, pynvml.nvmlDeviceGetHandleByIndex(i)) for i in range(pynvml.nvmlDeviceGetCount())]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return []
