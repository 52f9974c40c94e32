"""`willfit watch`."""

import argparse
import sys
from pathlib import Path

from willfit import _core
from willfit.errors import NotModelledError

SUMMARY = "run it, and record its GPU and host memory"
EXAMPLES = """examples:
  willfit watch -- python train.py
  willfit watch --record run.rec -- torchrun --nproc_per_node 8 train.py
  srun willfit watch --record run.rec -- ./train.sh

The report goes to standard error. The exit status is the command's own."""


def seconds(written: str) -> float:
    value = float(written)
    if not 0.01 <= value <= 3600:
        raise argparse.ArgumentTypeError(f"{written} is not between 0.01 and 3600 seconds")
    return value


def describe(parser: argparse.ArgumentParser) -> None:
    parser.usage = "willfit watch [options] -- COMMAND"
    parser.description = "Runs a command untouched, and samples the memory of its cards and its processes."
    parser.epilog = EXAMPLES
    add = parser.add_argument
    add("--record", type=Path, metavar="FILE", help="also write a recording for why and diff; never replaces a file")
    add("--interval", type=seconds, metavar="SECONDS", help="between samples (default: 0.05 at first, rising to 1)")
    add("--host-ram", metavar="SIZE", help="a limit on the job's RAM that no cgroup shows. It is not enforced")
    hook = parser.add_mutually_exclusive_group().add_argument
    hook("--stacks", action="store_true", help="have torch keep stacks, so that a snapshot names lines of code")
    hook("--no-hook", action="store_true", help="load nothing into the job's Python: no counters, no snapshot")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    describe(parser)
    options = parser.parse_args(arguments)
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        parser.error("give the command to run after --")
    host_ram = _core.parse_size(options.host_ram, "--host-ram") if options.host_ram else None
    if sys.platform != "linux":
        raise NotModelledError("watch reads /proc, and so runs only on Linux. On Windows, use it inside WSL2")

    from willfit.watching.session import Options, watch

    return watch(command, Options(options.record, options.interval, host_ram, not options.no_hook, options.stacks))
