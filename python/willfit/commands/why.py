"""`willfit why`."""

import argparse
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from willfit import _core, outputs
from willfit.commands import check
from willfit.errors import BadInputError
from willfit.inputs.sources import Sources
from willfit.planning import advise
from willfit.progress import progress_line
from willfit.reports import terminal
from willfit.request import Request

if TYPE_CHECKING:
    from willfit.inputs.remains import Remains

SUMMARY = "why did it fail, and what to change"
EXAMPLES = """examples:
  willfit why train.log
  willfit why slurm-812.out sft.yaml --gpus 8xA100-40GB
  willfit why train.log --model Qwen/Qwen3-8B
  willfit why oom.pickle
  kubectl describe pod trainer-0 | willfit why -

exit status: 0 a cause was named; 1 the input does not show it; 2 bad input"""


def describe(parser: argparse.ArgumentParser) -> None:
    parser.usage = "willfit why LOG... [FILE...] [options] [-- LAUNCH COMMAND]"
    parser.description = f"{SUMMARY.capitalize()}? Add the job, and the failed tensor and what would fit are named too."
    parser.epilog = EXAMPLES
    parser.add_argument(
        "files", nargs="*", metavar="LOG", help="logs or memory snapshots, then the job's files; - is standard input"
    )


class Inquiry(NamedTuple):
    """An answer, and what its page draws."""

    answer: dict[str, Any]
    remains: "Remains"
    job: Request  # on the cards and with the rows that the log shows
    sources: Sources

    def page(self) -> str:
        from willfit.reports.page.why import why_page

        return why_page(*self)


def inquire(request: Request, progress: Callable[[int], None] = lambda _: None) -> Inquiry:
    """The request's files are the logs and snapshots, and the job's own."""
    from willfit.inputs.remains import read_remains

    if not request.files:
        raise BadInputError("give the log of the run that failed, or - to read it from standard input")
    remains, job_files = read_remains(request.files)
    job, sources = request._replace(files=job_files), Sources(request.repair)
    found = _core.why(remains, job, sources)
    options = found.pop("to_plan")
    job = job._replace(**options or {})
    advice = advise(job, first_only=True, sources=sources, progress=progress) if options else {}
    return Inquiry(found | {"plans": advice.get("plans", []), "check": advice.get("given")}, remains, job, sources)


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    request, options = check.parse(parser, arguments, describe)
    with progress_line("Looking for a fix: {} variants tried") as progress:
        inquiry = inquire(request, progress)
    found = inquiry.answer
    if options.html:
        outputs.save_page(options.html, inquiry.page())
    if options.json:
        print(json.dumps(found, indent=1))
    else:
        from willfit.reports import why

        print(why.why_report(found, terminal.standard_output(), verbose=options.verbose))
    return 1 if found["cause"] == "unknown" else 0
