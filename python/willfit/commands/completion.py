"""`willfit completion`."""

import argparse

from willfit import _core
from willfit.commands import check, module_of, top_parser

SUMMARY = "a script that lets your shell complete commands and options"
EXAMPLES = """examples:
  eval "$(willfit completion bash)"                     in ~/.bashrc
  eval "$(willfit completion zsh)"                      in ~/.zshrc, after compinit
  willfit completion fish > ~/.config/fish/completions/willfit.fish"""
TAKE_PATHS = {"files", "model", "versions", "data", "html", "snapshot", "write", "record", "command"}


def describe(parser: argparse.ArgumentParser) -> None:
    import shtab

    parser.description = f"Prints {SUMMARY}."
    parser.epilog = EXAMPLES
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS, help="the shell that will read it")


def whole_parser() -> argparse.ArgumentParser:
    """Every command with its options. The program itself builds only the parser that it needs."""
    import shtab

    parser, commands = top_parser()
    for name, own in commands.items():
        module_of(name).describe(own)
        if name in ("check", "plan", "why"):
            check.add_arguments(own)
        for action in own._actions:
            if action.dest in TAKE_PATHS:
                action.complete = shtab.FILE  # type: ignore[attr-defined]
            if action.nargs == argparse.REMAINDER:  # with which zsh would offer no options
                action.nargs, action.help = "*", "the command"
            if action.dest == "code":
                action.choices = [page["code"] for page in _core.finding_pages()]
    return parser


def run(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    import shtab

    describe(parser)
    print(shtab.complete(whole_parser(), parser.parse_args(arguments).shell))
    return 0
