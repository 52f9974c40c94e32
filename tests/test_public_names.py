"""Users' scripts rely on the names in public_names.txt. `python tests/test_public_names.py` adds new ones to it."""

import inspect
from pathlib import Path

import willfit
from willfit import _core, results
from willfit.commands import COMMANDS, check, module_of, parser_for
from willfit.commands.schema import ANSWERS
from willfit.json_schema import schema_of
from willfit.options import Options

LIST = Path(__file__).with_name("public_names.txt")


def options_of(command):
    parser = parser_for(command)
    module_of(command).describe(parser)
    if command in ("check", "plan", "why"):
        check.add_arguments(parser)
    return [option for action in parser._actions for option in action.option_strings]


def keywords_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind == each.KEYWORD_ONLY] + list(Options.__annotations__)


def present():
    groups = {f"command {command}": options_of(command) for command in COMMANDS}
    for answer in ANSWERS.values():
        for kind, definition in schema_of(getattr(results, answer))["$defs"].items():
            groups[f"json {kind}"] = definition["properties"]
    groups["findings"] = [page["code"] for page in _core.finding_pages()]
    groups["python"] = willfit.__all__
    groups |= {f"python {name}": keywords_of(getattr(willfit, name)) for name in ("check", "plan", "why")}
    return {(group, name) for group, names in groups.items() for name in names}


def pinned():
    rows = (line.split(": ") for line in LIST.read_text().splitlines())
    return {(group, name) for group, names in rows for name in names.split()}


def test_no_public_name_has_gone():
    assert len(pinned()) > 300
    assert pinned() - present() == set()


if __name__ == "__main__":
    rows = {}
    for group, name in sorted(pinned() | present()):
        rows.setdefault(group, []).append(name)
    LIST.write_text("".join(f"{group}: {' '.join(names)}\n" for group, names in rows.items()))
