"""`willfit.check`, `plan` and `why`. Each reads its keywords as the command reads its options."""

import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from willfit import _core
from willfit.commands import Parser, module_of
from willfit.commands.check import parse
from willfit.commands.why import inquire
from willfit.inputs.sources import Sources
from willfit.options import Options, PathLike, as_arguments
from willfit.planning import Answer, advise
from willfit.reports import plan as plan_text
from willfit.reports import text
from willfit.reports.page import job_pages
from willfit.reports.terminal import Terminal
from willfit.reports.why import why_report
from willfit.request import Request
from willfit.results import CheckReport, PlanReport, WhyReport

if TYPE_CHECKING:
    from typing_extensions import Unpack


def read_options(command: str, arguments: list[str]) -> Request:
    return parse(Parser(prog=f"willfit {command}", allow_abbrev=False), arguments, module_of(command).describe)[0]


def checked(request: Request, sources: Sources, with_fix: bool = True) -> CheckReport:
    """The search for a fix waits until the report is shown."""
    answer = _core.check(request, sources)

    @functools.cache
    def advice() -> Answer | None:
        return advise(request, first_only=True, sources=sources) if with_fix else None

    def as_text(verbose: bool) -> str:
        if found := advice():
            return plan_text.check_report(found, list(request.arguments), Terminal(), verbose)
        return text.check_report(answer, Terminal(), verbose)

    return CheckReport(
        answer,
        as_text,
        lambda: job_pages.check_page(answer, advice(), request, sources),
        lambda: _core.torch_snapshot(request, sources),
    )


def check(*files: PathLike, **options: "Unpack[Options]") -> CheckReport:
    """Will the job fit, and where does its memory go? The job is read, never run.

    >>> report = willfit.check("sft.yaml", gpus="1xRTX4090", set={"load_in_4bit": True})
    >>> report.verdict, report.gpu.headroom_bytes

    `files` are the job's config, script or notebook. `options` are those of `willfit check`, with `_` for `-`: gpus,
    machine, nodes, in_use, host_ram, shm, os, model, framework, no_environment, longest_row, image_size, data,
    tokenizer, service, wired_limit, dataset_tokens and dataset_size. `command` is the launch command, `versions` is
    `--with`, and `set` is a dict.

    Raises BadInputError where the command exits with 2, and NotModelledError where it exits with 3.
    """
    request = read_options("check", as_arguments(files, options))
    return checked(request, Sources(request.repair))


def plan(
    *files: PathLike,
    vary: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    write: PathLike | None = None,
    **options: "Unpack[Options]",
) -> PlanReport:
    """The best settings that fit, best first.

    >>> best = willfit.plan("sft.yaml", gpus="1xRTX4090", keep=["max_length"]).plans[0]
    >>> willfit.check("sft.yaml", gpus="1xRTX4090", set=best.changes).verdict
    'fits'

    `vary` lists the largest combinations of those settings, `keep` leaves those alone, and `write` saves the job with
    the first plan applied. The other arguments, and the errors, are those of `check`.
    """
    vary, keep = (names.replace(",", " ").split() if isinstance(names, str) else list(names) for names in (vary, keep))
    own = [f"--{option}={','.join(names)}" for option, names in (("vary", vary), ("keep", keep)) if names]
    request = read_options("plan", as_arguments(files, options, own))
    sources = Sources(request.repair)
    advice = advise(request, vary=vary, keep=keep, write=os.fspath(write or ""), sources=sources)
    return PlanReport(
        advice,
        lambda verbose: plan_text.plan_report(advice, list(request.arguments), Terminal(), verbose),
        lambda: job_pages.plan_page(advice, request, sources),
    )


def why(*files: PathLike, **options: "Unpack[Options]") -> WhyReport:
    """Why did the run fail, and what should change?

    >>> willfit.why("train.log", "sft.yaml").cause
    'logits'

    `files` are logs, memory snapshots or recordings, and then any files of the job. The options, and the errors, are
    those of `check`.
    """
    inquiry = inquire(read_options("why", as_arguments(files, options)))
    return WhyReport(inquiry.answer, lambda verbose: why_report(inquiry.answer, Terminal(), verbose), inquiry.page)
