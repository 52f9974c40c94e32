"""One module for each subcommand, with its SUMMARY, `describe` and `run`. Only the one that runs is imported."""

import argparse
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from willfit.errors import BadInputError

COMMANDS = ("check", "plan", "why", "watch", "diff", "explain", "schema", "completion")
EXAMPLES = """examples:
  willfit check sft.yaml --gpus 1xRTX4090
  willfit check --gpus 1xH100 -- vllm serve Qwen/Qwen3-32B
  willfit plan --model Qwen/Qwen3-14B --gpus 1xRTX3090
  willfit why train.log

Each command has a --help of its own."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInputError(f"{message}. See {self.prog} --help")


def module_of(command: str) -> ModuleType:
    return import_module(f"willfit.commands.{command}")


def parser_for(program: str) -> Parser:
    return Parser(prog=program, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter)


def top_parser() -> tuple[Parser, dict[str, Parser]]:
    """And an empty one for each command."""
    parser = parser_for("willfit")
    parser.description = "Will this job fit on the GPU? No GPU is needed to find out."
    parser.epilog = EXAMPLES
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    return parser, {name: commands.add_parser(name, help=module_of(name).SUMMARY) for name in COMMANDS}
