"""The calls of torch's CUDA build that the hook makes, for a torch that has none."""

import sys
import types

GIB = 2**30
observers = []
history = []
counters = {"allocated": 0, "reserved": 0}


def memory_stats(device):
    sizes = counters if device == 0 else dict.fromkeys(counters, 0)
    return {f"{name}_bytes": {"all": {"current": size, "peak": size}} for name, size in sizes.items()}


def fit(torch, uuid="00000001-aaaa-bbbb-cccc-dddddddddddd"):
    torch._C._cuda_getDeviceCount = lambda: 2
    torch._C._cuda_memoryStats = memory_stats
    torch._C._cuda_attach_out_of_memory_observer = observers.append
    torch.cuda.get_device_properties = lambda device: types.SimpleNamespace(uuid=uuid)
    torch.cuda.memory._snapshot = lambda: {"segments": [], "device_traces": [history]}
    torch.cuda.memory._record_memory_history = lambda **options: print("history", options["stacks"], file=sys.stderr)


def run_out(size):
    for observer in observers:
        observer(0, size, 24 * GIB, GIB // 4)
    raise RuntimeError(
        f"CUDA out of memory. Tried to allocate {size / GIB:.2f} GiB. GPU 0 has a total capacity of 23.50 GiB of which "
        "256.00 MiB is free. Including non-PyTorch memory, this process has 23.25 GiB memory in use. Of the allocated "
        "memory 22.00 GiB is allocated by PyTorch, and 768.00 MiB is reserved by PyTorch but unallocated."
    )
