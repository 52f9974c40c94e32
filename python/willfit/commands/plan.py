"""`willfit plan`."""

import argparse
import json

from willfit import outputs
from willfit.commands import check
from willfit.inputs.sources import Sources
from willfit.planning import advise

SUMMARY = "the best settings that fit"
EXAMPLES = """examples:
  willfit plan sft.yaml --gpus 1xRTX4090 --write sft.fixed.yaml
  willfit plan train.sh --gpus 8xA100-40GB --keep gradient_checkpointing
  willfit plan sft.yaml --gpus 1xRTX4090 --vary max_length,per_device_train_batch_size
  willfit plan --model Qwen/Qwen3-14B --gpus 1xRTX3090

exit status: 0 a plan was found; 1 nothing fits; 2 bad input; 3 not modelled"""


def names(written: str) -> list[str]:
    if found := written.replace(",", " ").split():
        return found
    raise ValueError(written)


def describe(parser: argparse.ArgumentParser) -> None:
    parser.usage = "willfit plan [FILE...] [options] [-- LAUNCH COMMAND]"
    parser.description = "Finds the best settings that fit, by simulating each. The job is read, never run."
    parser.epilog = EXAMPLES
    parser.add_argument("files", nargs="*", metavar="FILE", help="the job's config, script or notebook")
    add = parser.add_argument_group("plan").add_argument
    add("--vary", type=names, action="extend", default=[], metavar="A,B", help="list the largest of these that fit")
    add("--keep", type=names, action="extend", default=[], metavar="A,B", help="settings that must stay as they are")
    add("--write", default="", metavar="PATH", help="save the job with the first plan applied")


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    request, options = check.parse(parser, arguments, describe)
    from willfit.progress import progress_line
    from willfit.reports import terminal

    sources = Sources(request.repair)
    with progress_line("Simulating: {} variants tried") as progress:
        answer = advise(
            request, vary=options.vary, keep=options.keep, write=options.write, sources=sources, progress=progress
        )
    if options.html:
        from willfit.reports.page.job_pages import plan_page

        outputs.save_page(options.html, plan_page(answer, request, sources))
    if options.json:
        print(json.dumps(answer, indent=1))
    else:
        from willfit.reports.plan import plan_report

        print(plan_report(answer, arguments, terminal.standard_output(), verbose=options.verbose))
    return 0 if answer["plans"] else 1
