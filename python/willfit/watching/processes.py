"""The job's processes, as /proc shows them. Paths are strings here, since pathlib would double a sample's cost."""

import os
import re
from collections.abc import Container
from typing import Any

Row = list[int]

KIB = 1024
LEAST_CHANGE = 256 * KIB  # a smaller one is not worth a row in the recording
FORKED_WITHOUT_EXEC = 0x40  # among the flags of /proc/PID/stat
RESIDENT = re.compile(rb"RssAnon:\s*(\d+) kB\nRssFile:\s*(\d+) kB\nRssShmem:\s*(\d+) kB\n.*?VmSwap:\s*(\d+)", re.S)
ONLY_TOTAL = re.compile(rb"VmRSS:\s*(\d+)")  # all that gVisor and WSL 1 tell
SIZES = re.compile(rb"^(\w+):\s*(\d+) kB", re.M)
RANK = re.compile(rb"(?:^|\0)RANK=(\d{1,9})\0")
TASK = re.compile(rb"(?:^|\0)(?:SLURM_PROCID|OMPI_COMM_WORLD_RANK)=(\d{1,9})\0")
COMMAND_WORDS = 8


def read(path: str, size: int = 8192) -> bytes:
    """Empty where the process has gone, or is not ours to read."""
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            return os.read(file, size)
        finally:
            os.close(file)
    except OSError:
        return b""


def sizes_in(path: str) -> dict[bytes, int]:
    return {name: int(size) * KIB for name, size in SIZES.findall(read(path))}


def lineage(pid: int) -> tuple[int, bool] | None:
    """Its parent, and whether it is a fork that has run no other program."""
    fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return (int(fields[1]), bool(int(fields[6]) & FORKED_WITHOUT_EXEC)) if len(fields) > 6 else None


def resident(status: bytes) -> Row | None:
    """Anonymous, shared, file and swapped bytes. None for a process that has given up its memory."""
    if found := RESIDENT.search(status):
        anonymous, file, shared, swap = map(int, found.groups())
        return [anonymous * KIB, shared * KIB, file * KIB, swap * KIB]
    found = ONLY_TOTAL.search(status)
    return [int(found[1]) * KIB, 0, 0, 0] if found else None


class Process:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.name = b""
        self.sightings = 0
        self.record: dict[str, Any] = {}
        self.now: Row = []
        self.written: Row = []

    def describe(self) -> dict[str, Any] | None:
        """Its record, if that has changed. Of its environment, only its rank and task are kept."""
        family = lineage(self.pid)
        if not family:
            return None
        environment = read(f"/proc/{self.pid}/environ", 2**17)
        rank, task = RANK.search(environment), TASK.search(environment)
        whole_words = read(f"/proc/{self.pid}/cmdline", 2048).split(b"\0")[:-1]
        record = {
            "type": "process",
            "pid": self.pid,
            "parent": family[0],
            "forked": family[1],
            "name": self.name.decode(errors="replace"),
            "rank": int(rank[1]) if rank else None,
            "task": int(task[1]) if task else None,
            "command": [word.decode(errors="replace") for word in whole_words[:COMMAND_WORDS] if word],
        }
        is_new, self.record = record != self.record, record
        return record if is_new else None

    def has_changed(self) -> bool:
        if self.now == self.written:
            return False
        return not self.written or any(abs(a - b) >= LEAST_CHANGE for a, b in zip(self.now, self.written, strict=True))


class ProcessTree:
    """All that descend from this process. Each process of the machine is looked at once, when it first shows."""

    def __init__(self) -> None:
        self.members: dict[int, Process] = {}
        self.listed: set[str] = set()
        self.gone: list[int] = []
        self.has_new_members = False

    def discover(self, helpers: Container[int]) -> None:
        listed = set(os.listdir("/proc"))  # noqa: PTH208
        newcomers = [int(name) for name in listed - self.listed if name.isdigit()]
        self.listed = listed
        parents = {pid: family[0] for pid in newcomers if pid not in helpers and (family := lineage(pid))}
        own = os.getpid()
        while children := [pid for pid, parent in parents.items() if parent == own or parent in self.members]:
            for pid in children:
                self.members[pid] = Process(pid)
                del parents[pid]

    def update(self, helpers: Container[int]) -> list[dict[str, Any]]:
        """Reads the cheap counts. Gives back a record for each process that is new, or has become another."""
        self.discover(helpers)
        records = []
        for pid, process in list(self.members.items()):
            status = read(f"/proc/{pid}/status")
            row = resident(status)
            if row is None:
                del self.members[pid]
                self.gone.append(pid)
                continue
            process.now = row
            process.sightings += 1
            name = status[len(b"Name:\t") : status.find(b"\n")]
            if name != process.name or process.sightings == 2:  # by then a fork has run its own program, if any
                process.name = name
                if record := process.describe():
                    records.append(record)
                self.has_new_members = True
        return records

    def shares(self) -> list[Row] | None:
        """Walks the page tables, which is slow. None if the kernel does not tell, or a fork ended meanwhile."""
        # A fork that is about to run another program may still be in its parent's very memory.
        settled = [one for one in self.members.values() if one.sightings > 1 or not one.record.get("forked")]
        rows = []
        for process in settled:
            sizes = sizes_in(f"/proc/{process.pid}/smaps_rollup")
            if b"Pss_Anon" in sizes:
                process.now[0] = sizes[b"Anonymous"]
                process.written = []
                keys = (b"Pss_Anon", b"Pss_Shmem", b"Pss_File", b"Private_Dirty")
                rows.append([process.pid, *(sizes[key] for key in keys)])
        forks = [process for process in settled if process.record.get("forked")]
        if any(resident(read(f"/proc/{fork.pid}/status")) is None for fork in forks):
            return None
        self.has_new_members = False
        return rows or None

    def changes(self) -> dict[str, object]:
        """A sample's fields: what differs from the sample before."""
        changed = [process for process in self.members.values() if process.has_changed()]
        for process in changed:
            process.written = list(process.now)
        gone, self.gone = self.gone, []
        return {"resident": [[process.pid, *process.now] for process in changed], "gone": gone}
