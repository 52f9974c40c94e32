"""`willfit explain`."""

import argparse
import json

from willfit import _core
from willfit.reports import terminal

SUMMARY = "a finding's page: what, why, the fix"
EXAMPLES = """examples:
  willfit explain checkpointing-off
  willfit explain"""


def describe(parser: argparse.ArgumentParser) -> None:
    parser.description = "Prints a finding's page. With no code, lists them all."
    parser.epilog = EXAMPLES
    parser.add_argument("code", nargs="?", metavar="CODE", help="as a report gives it, such as checkpointing-off")
    parser.add_argument("--json", action="store_true", help="one JSON object on standard output")


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    describe(parser)
    options = parser.parse_args(arguments)
    pages = [_core.explain(options.code.strip("[]"))] if options.code else _core.finding_pages()
    screen = terminal.standard_output()
    if options.json:
        print(json.dumps({"schema": 1, "findings": pages}, indent=1))
    elif options.code:
        print(f"{pages[0]['code']} ({pages[0]['severities']})\n")
        for heading in ("what", "why", "fix"):
            print(screen.paragraph(pages[0][heading], f"{heading.capitalize() + ':':<6}", " " * 6))
    else:
        for page in pages:
            print(screen.paragraph(page["what"], f"{page['code']:<29}", " " * 29))
    return 0
