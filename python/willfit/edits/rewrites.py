"""A whole job with a plan's changes: its files and its launch command, in memory."""

import difflib
import json
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from willfit.edits.files import edit_file, readable
from willfit.edits.shell import THE_COMMAND
from willfit.edits.splices import Edit


class Changed(NamedTuple):
    before: str
    after: str
    encoding: str = "utf-8"


class Rewrite(NamedTuple):
    files: dict[str, Changed]  # by the old path
    command: str  # the launch command, changed or not. Empty if none was given
    variables: dict[str, str]  # for the environment, where no file of the job can hold them
    by_hand: dict[str, object]  # settings that could not be placed
    unnamed: list[str]  # files whose copy the job could not be pointed at


def original(path: str) -> Changed | None:
    """None for what cannot be read twice, such as a pipe."""
    if not Path(path).is_file():
        return None
    data = Path(path).read_bytes()
    encoding = json.detect_encoding(data)
    return Changed(data.decode(encoding), "", encoding)


def pointing_at(pointer: Edit, path: str) -> Edit:
    return pointer | {"value": path, "words": [path], "content": path}


def with_pointers(
    placed: dict[str, Any], new_path: Callable[[str, object], str | None]
) -> tuple[list[Edit], list[str]]:
    """A file that gets a new path changes the one that names it, which may then get a new path too."""
    edits = list(placed["edits"])
    waiting = [*dict.fromkeys(edit["file"] for edit in edits if edit["kind"] != "manual"), placed["main"]]
    done, unnamed = {None, "", THE_COMMAND}, []
    for file in waiting:
        if file in done:
            continue
        done.add(file)
        pointers = [each for each in placed["pointers"] if each["names"] == file and each["kind"] != "manual"]
        moved = [pointing_at(each, path) for each in pointers if (path := new_path(file, each["was"]))]
        edits += moved
        waiting += [edit["file"] for edit in moved]
        if not pointers and file != placed["main"] and new_path(file, None):
            unnamed.append(file)
    return edits, unnamed


def rewrite(placed: dict[str, Any], new_path: Callable[[str, object], str | None] | None = None) -> Rewrite:
    """`new_path` gets a file and the name by which the job knows it. Without it, only new files get a path."""
    created = {edit["file"] for edit in placed["edits"] if edit["kind"] == "create"}
    edits, unnamed = with_pointers(placed, new_path or (lambda file, _: file if file in created else None))
    variables = {edit["name"]: str(edit["value"]) for edit in edits if edit["kind"] == "variable"}
    failed = [edit for edit in edits if edit["kind"] == "manual"]
    by_file: dict[str, list[Edit]] = {}
    for edit in edits:
        if edit["kind"] not in ("manual", "variable"):
            by_file.setdefault(edit["file"], []).append(edit)
    command, left = edit_file(placed["launch"], THE_COMMAND, by_file.pop(THE_COMMAND, []))
    failed += left
    files = {}
    for path, own in by_file.items():
        old = Changed("", "") if path in created else original(path)
        after, left = edit_file(old.before, path, own) if old else ("", own)
        failed += left
        if old and after != old.before:
            files[path] = old._replace(after=after)
    return Rewrite(
        files, command, variables, {edit["setting"]: edit["value"] for edit in failed if "setting" in edit}, unnamed
    )


def diff_of(files: dict[str, Changed]) -> str:
    """A unified diff without context."""
    lines: list[str] = []
    for path, file in files.items():
        before, after = (readable(text, path).splitlines() for text in (file.before, file.after))
        lines += difflib.unified_diff(before, after, path if before else "/dev/null", path, n=0, lineterm="")
    return "".join(f"{line}\n" for line in lines)


def launch_line(rewritten: Rewrite) -> str:
    return " ".join(
        [*(f"{name}={shlex.quote(value)}" for name, value in rewritten.variables.items()), rewritten.command]
    )


def describe_edits(plan: dict[str, Any]) -> dict[str, Any]:
    """A plan from the core, with `diff`, `command`, `variables` and `by_hand` in place of its `edits`."""
    rest = {key: value for key, value in plan.items() if key != "edits"}
    if not plan["edits"]:
        return rest | {"diff": "", "variables": {}, "by_hand": plan["changes"]}
    rewritten = rewrite(plan["edits"])
    is_news = launch_line(rewritten) != plan["edits"]["launch"] or not rewritten.files
    return rest | {
        "command": launch_line(rewritten) if rewritten.command and is_news else None,
        "diff": diff_of(rewritten.files),
        "variables": {} if rewritten.command else rewritten.variables,
        "by_hand": rewritten.by_hand,
    }
