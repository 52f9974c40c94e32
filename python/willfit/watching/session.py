"""One watched job, from its start to its report."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from willfit import _core
from willfit.errors import BadInputError
from willfit.inputs.remains import Remains
from willfit.reports import terminal
from willfit.reports.recording import recording_report
from willfit.reports.why import why_report
from willfit.request import Request, command_words
from willfit.watching import job as jobs
from willfit.watching.forecast import JobSources
from willfit.watching.hook_pipe import HookPipe
from willfit.watching.machine import Machine
from willfit.watching.recorder import Recorder, say
from willfit.watching.sampler import Sampler

DRIVER_PATIENCE = 10.0
SAMPLER_PATIENCE = 25.0
NOT_FOUND, NOT_RUNNABLE = 127, 126  # a shell's statuses


class Options(NamedTuple):
    record: Path | None
    interval: float | None
    host_ram: int | None
    uses_hook: bool
    keeps_stacks: bool


def attach_hook(environment: dict[str, str], recorder: Recorder, keeps_stacks: bool) -> HookPipe | None:
    try:
        hook = HookPipe()
    except OSError as error:
        recorder.note(f"torch's counters were not read, for want of a temporary folder: {error.strerror}.")
        return None
    snapshots = Path(f"{recorder.path or f'willfit.{recorder.place.node}'}.oom-")
    environment |= hook.variables(environment, snapshots, keeps_stacks)
    return hook


def diagnose(recorder: Recorder, sampler: Sampler) -> dict[str, Any]:
    """With the job, where reading it has worked before."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    request = Request(command=command_words(sampler.command), in_use="0") if sampler.has_prediction else Request()
    found = _core.why(Remains(recordings=[recorder.recording]), request, JobSources(sampler.versions()))
    return found | {"recordings": []}


def report(recorder: Recorder, sampler: Sampler, has_failed: bool) -> None:
    screen = terminal.terminal_of(sys.stderr)
    summary = recording_report(recorder.recording.summary(), screen, shows_growth=not has_failed)
    print(f"\n{summary}", file=sys.stderr, flush=True)
    if has_failed:
        print(f"\n{why_report(diagnose(recorder, sampler), screen)}", file=sys.stderr, flush=True)


def watch(command: list[str], options: Options) -> int:
    assigned, words = jobs.take_apart(command)
    if not words:
        raise BadInputError("there is no command to run after its NAME=value words")
    environment = jobs.inherited_environment() | assigned
    machine = Machine(options.host_ram)
    recorder = Recorder(options.record, command, environment)
    job = jobs.Job()
    hook = attach_hook(environment, recorder, options.keeps_stacks) if options.uses_hook else None
    sampler = Sampler(job, command, recorder, machine, hook, options.interval)
    sampler.start()
    sampler.is_ready.wait(DRIVER_PATIENCE)  # it reads what the cards hold before the job does
    try:
        job.start(words, environment)
    except OSError as error:
        recorder.discard()
        say(f"{recorder.secrets.hide(words[0])}: {error.strerror}")
        return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
    sampler.has_begun.set()
    ending = job.wait()

    try:
        recorder.add(
            {
                "type": "end",
                "status": ending.status,
                "signal": jobs.signal_name(ending.signal),
                "stopped_by": jobs.signal_name(ending.stopped_by),
                "largest_process_bytes": ending.largest_process,
            }
        )
        job.release_signals()
        sampler.has_ended.set()
        sampler.join(SAMPLER_PATIENCE)
        if hook:
            hook.close()
        with contextlib.suppress(OSError):  # standard error may be closed
            if sys.stderr:
                report(recorder, sampler, has_failed=ending.status != 0)
    except Exception as error:  # the job's status must come through whatever happens here
        say(f"a fault in willfit itself spoilt its report. Please report it: {error!r}")
    return jobs.end_like(ending)
