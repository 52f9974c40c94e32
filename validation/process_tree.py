"""The memory of a process and its descendants, from Linux's /proc."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple


class Reading(NamedTuple):
    private: int  # anonymous pages, each counted once however many processes share it
    shm: int  # PyTorch's files in /dev/shm

    @property
    def total(self) -> int:
        return self.private + self.shm


def members(leader: int) -> list[int]:
    """The processes of the session that `leader` started."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # a process may end at any moment
            if os.getsid(int(entry.name)) == leader:
                found.append(int(entry.name))
    return found


def private_bytes(pid: int) -> int:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss_Anon:"):
                return 1024 * int(line.split()[1])
    return 0


def shm_files(pid: int) -> dict[int, int]:
    """By inode. A batch that waits in a queue is an open file that no process maps, so no PSS holds it."""
    sizes = {}
    with contextlib.suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if str(descriptor.readlink()).startswith("/dev/shm/torch_"):
                    status = descriptor.stat()
                    sizes[status.st_ino] = 512 * status.st_blocks
    return sizes


def read(leader: int) -> Reading:
    tree = members(leader)
    files = {inode: size for member in tree for inode, size in shm_files(member).items()}
    return Reading(sum(map(private_bytes, tree)), sum(files.values()))
