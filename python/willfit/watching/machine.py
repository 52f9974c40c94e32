"""What limits the job on its node: RAM, control groups and /dev/shm."""

import os
import re
from pathlib import Path

from willfit.inputs import cgroup
from willfit.watching.processes import read, sizes_in


def held(group: cgroup.Group) -> int:
    """What the kernel cannot take back. A group's own usage figure also counts cached files."""
    counters = group.counters("memory.stat")
    if group.version == 1:
        return counters.get("total_rss", 0) + counters.get("total_shmem", 0)
    return sum(counters.get(key, 0) for key in ("anon", "shmem", "pagetables", "kernel_stack", "slab_unreclaimable"))


class Machine:
    def __init__(self, given_ram: int | None, proc: Path = cgroup.PROC, shm: Path = Path("/dev/shm")) -> None:
        self.given_ram = given_ram
        self.proc = proc
        self.shm = shm
        groups = cgroup.memory_groups(proc=proc)
        self.limited = [group for group in groups if group.limit()]
        self.counting = next((group for group in groups if group.oom_kills() is not None), None)

    def ram(self) -> dict[str, object]:
        sizes = sizes_in(f"{self.proc}/meminfo")
        capacity, limited_by = sizes[b"MemTotal"], "machine"
        free = sizes.get(b"MemAvailable", sizes[b"MemFree"])
        for group in self.limited:
            if limit := group.limit():
                free = min(free, max(limit - held(group), 0))
                if limit < capacity:
                    capacity, limited_by = limit, "cgroup"
        ram = {"capacity_bytes": capacity, "free_bytes": free, "limited_by": limited_by}
        given = {"given_bytes": self.given_ram} if self.given_ram else {}
        return {**ram, "shared_bytes": sizes.get(b"Shmem", 0), **given}

    def shared_memory(self) -> dict[str, int] | None:
        try:
            room = os.statvfs(self.shm)
        except OSError:
            return None
        if not 0 < room.f_blocks * room.f_frsize < 2**47:  # mounted with no limit
            return None
        return {"capacity_bytes": room.f_blocks * room.f_frsize, "free_bytes": room.f_bavail * room.f_frsize}

    def oom_kills(self) -> dict[str, int | None]:
        on_machine = re.search(rb"\noom_kill (\d+)", read(f"{self.proc}/vmstat"))
        return {
            "cgroup": self.counting.oom_kills() if self.counting else None,
            "machine": int(on_machine[1]) if on_machine else None,
        }

    def sample(self) -> dict[str, object]:
        return {"ram": self.ram(), "shm": self.shared_memory(), "oom_kills": self.oom_kills()}
