"""Runs inside the job's own Python, which may not have willfit, and tells `willfit watch` what only it can know.

It imports no torch, starts no CUDA, replaces no function, never waits for the watcher, and lets no error out.
"""

from __future__ import annotations

import atexit
import os
import sys
import time

TYPE_CHECKING = False  # importing typing would slow every Python's start
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PIPE = os.environ.get("WILLFIT_WATCH_PIPE", "")
SNAPSHOTS = os.environ.get("WILLFIT_WATCH_SNAPSHOTS", "")
KEEPS_STACKS = bool(os.environ.get("WILLFIT_WATCH_STACKS"))
LONGEST_MESSAGE = 4096  # a pipe keeps a write of up to this size in one piece
COUNTER_SECONDS = 0.5
SNAPSHOT_SECONDS = 10  # in all: a search for the batch size may run out of memory again and again
STACK_ENTRIES = 100_000


def harmless(function: Callable[..., None]) -> Callable[..., None]:
    def guarded(*arguments: Any) -> None:
        try:  # noqa: SIM105
            function(*arguments)
        except Exception:
            pass

    return guarded


def encoded(kind: str, **fields: object) -> bytes:
    import json

    return json.dumps({"type": kind, "pid": os.getpid(), **fields}).encode() + b"\n"


@harmless
def send(message: bytes) -> None:
    """Drops the message if the pipe is full. Opening it for reading too means that a dead watcher raises no SIGPIPE."""
    if len(message) <= LONGEST_MESSAGE:
        pipe = os.open(PIPE, os.O_RDWR | os.O_NONBLOCK)
        try:
            os.write(pipe, message)
        finally:
            os.close(pipe)


def describe_error(error: BaseException, room: int) -> str:
    """Its innermost frames, and as much of its message as fits."""
    import json
    import traceback

    frames = traceback.format_tb(error.__traceback__)
    words = "".join(traceback.format_exception_only(type(error), error))[: 2 * room].split(" ")
    while True:
        text = "Traceback (most recent call last):\n" + "".join(frames) + " ".join(words)
        if len(json.dumps(text)) <= room:
            return text
        if len(frames) > 4 or (frames and len(words) <= 1):
            del frames[0]
        else:
            del words[-1]  # whole words, so that no half of a key is left unrecognised


@harmless
def report_exception() -> None:
    """The one that ended the program, after the one that led to it."""
    error = getattr(sys, "last_value", None)
    if error is None:
        return
    room, text = LONGEST_MESSAGE - 200, ""
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if cause is not None:
        room //= 2
        text = (
            describe_error(cause, room) + "\nThe above exception was the direct cause of the following exception:\n\n"
        )
    send(encoded("exception", text=text + describe_error(error, room)))


class Allocator:
    """Reads the counters of torch's CUDA allocator, once the job itself has started CUDA."""

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.pid = os.getpid()
        self.cards: dict[int, str] = {}
        self.sent: dict[int, bytes] = {}
        self.snapshot = f"{SNAPSHOTS}{time.strftime('%Y%m%d-%H%M%S')}-{self.pid}.pickle"
        self.snapshot_seconds = 0.0
        self.is_running = True

    def card(self, device: int) -> str:
        """The card's UUID, or its entry in CUDA_VISIBLE_DEVICES where torch is too old to tell."""
        if device not in self.cards:
            uuid = getattr(self.torch.cuda.get_device_properties(device), "uuid", None)
            visible = [entry.strip() for entry in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if entry]
            self.cards[device] = f"GPU-{uuid}" if uuid else visible[device] if visible else str(device)
        return self.cards[device]

    @harmless
    def report(self) -> None:
        for device in range(self.torch._C._cuda_getDeviceCount()):
            stats = self.torch._C._cuda_memoryStats(device)
            allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
            if not reserved["peak"]:
                continue
            message = encoded(
                "torch",
                card=self.card(device),
                allocated_bytes=allocated["current"],
                reserved_bytes=reserved["current"],
                peak_allocated_bytes=allocated["peak"],
                peak_reserved_bytes=reserved["peak"],
            )
            if message != self.sent.get(device):
                self.sent[device] = message
                send(message)

    def keep_reporting(self) -> None:
        while True:
            time.sleep(COUNTER_SECONDS)
            if not self.is_running:
                return
            self.report()

    def stop(self) -> None:
        self.is_running = False
        if os.getpid() == self.pid:  # a fork has a copy of the counters, and perhaps of a held lock
            self.report()

    def save_snapshot(self) -> str:
        """Replaces this process's last one, and only once the new one is whole."""
        import pickle

        started = time.monotonic()
        snapshot = pickle.dumps(self.torch.cuda.memory._snapshot())
        with open(self.snapshot + ".part", "wb") as file:
            file.write(snapshot)
        os.replace(file.name, self.snapshot)
        self.snapshot_seconds += time.monotonic() - started
        return os.path.basename(self.snapshot)

    @harmless
    def out_of_memory(self, device: int, requested: int, *_: int) -> None:
        self.report()
        snapshot = ""
        try:
            if self.snapshot_seconds < SNAPSHOT_SECONDS:
                snapshot = self.save_snapshot()
        finally:
            send(encoded("oom", card=self.card(device), requested_bytes=requested, snapshot=snapshot))


@harmless
def follow_allocator(torch: Any) -> None:
    import threading

    allocator = Allocator(torch)
    threading.Thread(target=allocator.keep_reporting, name="willfit", daemon=True).start()
    atexit.register(allocator.stop)
    torch._C._cuda_attach_out_of_memory_observer(allocator.out_of_memory)
    if KEEPS_STACKS:
        torch.cuda.memory._record_memory_history(stacks="python", max_entries=STACK_ENTRIES)


class ImportListener:
    """An entry of sys.meta_path that finds nothing. Being asked tells it that an import is under way."""

    def __init__(self) -> None:
        self.is_waiting = True

    def find_spec(self, *_: object, **__: object) -> None:
        if self.is_waiting:
            self.look_for_torch()

    @harmless
    def look_for_torch(self) -> None:
        cuda: Any = sys.modules.get("torch.cuda")
        if cuda is None or getattr(cuda.__spec__, "_initializing", False):
            return
        self.is_waiting = False
        torch = sys.modules["torch"]
        folders = [folder for folder in sys.path if folder.endswith("-packages")]
        send(encoded("packages", folders=folders, python="{}.{}.{}".format(*sys.version_info)))
        # What torch.cuda._lazy_call does, without its lock, which the import that led here may hold.
        cuda._queued_calls.append((lambda: follow_allocator(torch), []))


def install() -> None:
    if PIPE:
        sys.meta_path.insert(0, ImportListener())
        atexit.register(report_exception)
