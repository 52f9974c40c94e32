"""Starts the job as a shell would, and stays out of its way."""

import contextlib
import ctypes
import errno
import os
import re
import resource
import shutil
import signal
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from willfit.watching.processes import KIB, sizes_in

PASSED_ON = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2),
    *(signal.SIGALRM, signal.SIGWINCH, signal.SIGCONT, signal.SIGURG, signal.SIGXCPU, signal.SIGABRT),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
ASKS_TO_STOP = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}
PR_SET_CHILD_SUBREAPER = 36
SI_KERNEL = 0x80
WITNESS_SECONDS = 0.05  # Slurm signals a step's processes one by one
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


class Ending(NamedTuple):
    status: int  # as a shell gives it
    signal: int  # that ended the job, or 0
    stopped_by: int = 0  # a signal from outside that asked it to stop
    largest_process: int = 0


def own_peak() -> int:
    """Unlike getrusage's, this peak leaves out the program that started this one. 0 where the kernel has none."""
    return sizes_in("/proc/self/status").get(b"VmHWM", 0)


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}" if number else "")


def inherited_environment() -> dict[str, str]:
    """As this process was given it. Python adds LC_CTYPE to os.environ."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return {name: value for name, equals, value in (entry.partition("=") for entry in entries) if name and equals}


def take_apart(command: list[str]) -> tuple[dict[str, str], list[str]]:
    """The NAME=value words at its front, and the rest. A whole line in one word is left to the shell."""
    if len(command) == 1 and len(command[0].split()) > 1 and not shutil.which(command[0]):
        return {}, ["/bin/sh", "-c", command[0]]
    count = next((i for i, word in enumerate(command) if not ASSIGNMENT.match(word)), len(command))
    return dict(word.split("=", 1) for word in command[:count]), command[count:]


class Witness:
    """An idle process beside the job. A signal that reaches it was sent to all, as by Ctrl-C or scancel.

    The job has had such a signal already, and a second one often means "stop now, without saving".
    """

    def __init__(self) -> None:
        self.pid = 0
        self.reading, self.writing = os.pipe()  # it ends when this process does
        self.start()

    def start(self) -> None:
        actions = [(os.POSIX_SPAWN_DUP2, self.reading, stream) for stream in range(3)]
        with contextlib.suppress(OSError):
            self.pid = os.posix_spawnp("cat", ["cat"], {}, file_actions=actions, setsigmask=PASSED_ON)

    def has_had(self, numbers: Iterable[int]) -> set[int] | None:
        """Forgets them too. None if there is no witness."""
        try:
            status = Path(f"/proc/{self.pid}/status").read_text()
        except OSError:
            return None
        pending = re.search(r"ShdPnd:\s*(\w+)", status)
        if not pending:
            return None
        if mask := int(pending[1], 16):
            os.kill(self.pid, signal.SIGKILL)
            self.start()
        return {number for number in numbers if mask >> (number - 1) & 1}


class Job:
    """Make it before any thread starts, so that all of them inherit the blocked signals."""

    def __init__(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # a closed standard error must not end the watcher first
        self.mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*PASSED_ON, signal.SIGCHLD})
        # Processes whose parents end, such as Ray's, then stay in the tree.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.witness = Witness()
        self.pid = 0

    def start(self, words: list[str], environment: dict[str, str]) -> None:
        def spawn(program: str, arguments: list[str]) -> int:
            return os.posix_spawn(program, arguments, environment, setsigmask=self.mask, setsigdef=IGNORED_BY_PYTHON)

        program = words[0] if "/" in words[0] else shutil.which(words[0], path=environment.get("PATH"))
        if not program:
            raise FileNotFoundError(errno.ENOENT, "command not found")
        self.witness.has_had([])  # a signal from before the job began has still to be passed on
        try:
            self.pid = spawn(program, words)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            self.pid = spawn("/bin/sh", ["sh", program, *words[1:]])  # a script with no #! line

    def pass_on(self, first: signal.struct_siginfo) -> set[int]:
        """With any others that follow at once. Gives back their numbers."""
        time.sleep(WITNESS_SECONDS)
        received = [first]
        while more := signal.sigtimedwait(PASSED_ON, 0):
            received.append(more)
        numbers = list(dict.fromkeys(info.si_signo for info in received))
        sent_to_all = self.witness.has_had(numbers)
        if sent_to_all is None:
            sent_to_all = {info.si_signo for info in received if info.si_code == SI_KERNEL}
        with contextlib.suppress(OSError):
            is_in_group = os.getpgid(self.pid) == os.getpgrp()
            for number in numbers:
                if number not in sent_to_all or not is_in_group:
                    os.kill(self.pid, number)
        return set(numbers)

    def wait(self) -> Ending:
        stopped_by = 0
        while True:
            pid, status, usage = os.wait4(-1, os.WNOHANG)
            if pid == self.pid:
                code = os.waitstatus_to_exitcode(status)
                stopped_by = stopped_by or min(signal.sigpending() & ASKS_TO_STOP, default=0)
                # The kernel's count starts from what this process held when it started the job.
                peak = usage.ru_maxrss * KIB
                largest = peak if peak > own_peak() else 0
                return Ending(code if code >= 0 else 128 - code, max(-code, 0), stopped_by, largest)
            if pid == 0 and (info := signal.sigwaitinfo({*PASSED_ON, signal.SIGCHLD})).si_signo != signal.SIGCHLD:
                stopped_by = min(self.pass_on(info) & ASKS_TO_STOP, default=stopped_by)

    def release_signals(self) -> None:
        """Once the job has ended, Ctrl-C is for willfit again."""
        while signal.sigtimedwait(PASSED_ON, 0):
            pass
        signal.pthread_sigmask(signal.SIG_UNBLOCK, ASKS_TO_STOP)


def end_like(ending: Ending) -> int:
    """Dies of the job's signal, since a shell's loop stops only then. The first process of a container cannot."""
    if ending.signal:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(ending.signal, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {ending.signal})
        os.kill(os.getpid(), ending.signal)
    try:
        if sys.stderr:
            sys.stderr.flush()
    except OSError:
        sys.stderr = None  # Python would try again as it exits, and make the status 120
    return ending.status
