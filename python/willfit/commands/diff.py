"""`willfit diff`."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

from willfit import _core, outputs

SUMMARY = "saved checks or recordings side by side, part by part"
EXAMPLES = """examples:
  willfit check sft.yaml --gpus 1xL4 --json > before.json
  willfit check sft.yaml --gpus 1xL4 --json --set use_peft=true > after.json
  willfit diff before.json after.json
  willfit diff two-workers.rec four-workers.rec

exit status: 0 compared; 2 bad input"""


def answer(paths: Sequence[str]) -> dict[str, Any]:
    from willfit.inputs.compared import read_compared

    return _core.diff(list(read_compared(paths)))


def describe(parser: argparse.ArgumentParser) -> None:
    parser.usage = "willfit diff A B... [options]"
    parser.description = "Sets runs side by side, part by part, with the settings and versions that differ."
    parser.epilog = EXAMPLES
    parser.add_argument("files", nargs="+", metavar="FILE", help="the output of check --json, or a recording")
    parser.add_argument("--json", action="store_true", help="one JSON object on standard output")
    outputs.add_option(parser.add_argument, "--html", "also write the report as one page that loads nothing")


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    describe(parser)
    options = parser.parse_intermixed_args(arguments)
    found = answer(options.files)
    if options.html:
        from willfit.reports.page.diff import diff_page

        outputs.save_page(options.html, diff_page(found))
    if options.json:
        print(json.dumps(found, indent=1))
    else:
        from willfit.reports import terminal
        from willfit.reports.diff_text import diff_report

        print(diff_report(found, terminal.standard_output()))
    return 0
