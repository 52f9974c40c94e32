"""The `willfit` program: finds the subcommand, and turns errors into messages and exit statuses."""

import gc
import io
import json
import signal
import sys
from collections.abc import Sequence

from willfit.commands import COMMANDS, check, module_of, parser_for, top_parser
from willfit.errors import NotModelledError, WillfitError
from willfit.reports.terminal import plain


def run(arguments: list[str]) -> int:
    if arguments and arguments[0] in COMMANDS:
        return int(module_of(arguments[0]).run(parser_for(f"willfit {arguments[0]}"), arguments[1:]))

    parser, _ = top_parser()
    if not parser.parse_args(arguments).version:
        parser.error("name a command, such as check")
    from importlib.metadata import version

    print(f"willfit {version('willfit')}")
    return 0


def report_error(error: WillfitError, as_json: bool) -> int:
    if as_json:
        print(json.dumps({"schema": 1, "error": {"message": error.message, "where": error.where}}))
    else:
        place = f"{error.where}: " if error.where else ""
        print("\n".join(map(plain, f"willfit: {place}{error.message}".split("\n"))), file=sys.stderr)
    return error.exit_status


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if argv is None:
        # Ctrl-C and a closed pipe end the program at once and quietly, also in the middle of a simulation.
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as a script's `&` leaves it
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        if hasattr(signal, "SIGPIPE"):
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot hold every name
            sys.stdout.reconfigure(errors="backslashreplace")
        gc.freeze()  # what the imports made is never garbage, and searching it slows the program's end
    as_json = "--json" in check.split_at_command(arguments)[0]
    try:
        return run(arguments)
    except WillfitError as error:
        return report_error(error, as_json)
    except Exception as error:  # a traceback would help no user, and its exit status would read as a verdict
        fault = NotModelledError(f"a fault in willfit itself, please report it with your command: {error!r}")
        return report_error(fault, as_json)
