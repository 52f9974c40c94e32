"""The Linux control groups that limit a process's RAM, as Docker, Kubernetes and Slurm set them up."""

import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROC = Path("/proc")
UNLIMITED = 2**62  # version 1 spells "no limit" as a number near 2**63


class Group(NamedTuple):
    folder: Path
    version: int

    def words(self, name: str) -> list[str]:
        return read(self.folder / name).split()

    def counters(self, name: str) -> dict[str, int]:
        """A file of `key number` lines, such as memory.stat."""
        words = self.words(name)
        return {key: int(number) for key, number in zip(words[::2], words[1::2], strict=False) if number.isdigit()}

    def limit(self) -> int | None:
        written = self.words("memory.max" if self.version == 2 else "memory.limit_in_bytes")
        limits = [int(word) for word in written if word.isdigit()]
        if self.version == 1:  # which also tells of the groups that a container cannot see
            limits.append(self.counters("memory.stat").get("hierarchical_memory_limit", UNLIMITED))
        return min((limit for limit in limits if limit < UNLIMITED), default=None)

    def oom_kills(self) -> int | None:
        return self.counters("memory.events" if self.version == 2 else "memory.oom_control").get("oom_kill")


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def unescaped(field: str) -> str:
    """mountinfo writes a space or a backslash in octal, and systemd's names hold backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def memory_groups(pid: int | str = "self", proc: Path = PROC) -> list[Group]:
    """The process's own group, then each one around it that can be seen."""
    places = {}
    for line in read(proc / str(pid) / "cgroup").splitlines():
        _, controllers, place = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            places[1 if controllers else 2] = PurePosixPath(place)
    if not places:
        return []
    version = min(places)  # where both are mounted, a controller belongs to version 1 if that lists it
    for line in reversed(read(proc / "self" / "mountinfo").splitlines()):  # a later mount hides an earlier one
        mount, _, system = ([unescaped(field) for field in part.split(" ")] for part in line.partition(" - "))
        holds_memory = system[0] == "cgroup2" if version == 2 else system[0] == "cgroup" and "memory" in system[-1]
        if holds_memory and places[version].is_relative_to(mount[3]):
            below = places[version].relative_to(mount[3])
            return [Group(Path(mount[4]) / folder, version) for folder in (below, *below.parents)]
    return []


def memory_limit(pid: int | str = "self", proc: Path = PROC) -> int | None:
    """The smallest limit of those groups."""
    return min((limit for group in memory_groups(pid, proc) if (limit := group.limit())), default=None)
