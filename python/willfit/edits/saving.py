"""`--write`: the job with a plan's changes, under a new name."""

import functools
import os
import shlex
import shutil
import tempfile
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from willfit.edits.rewrites import Changed, Rewrite, launch_line, original, rewrite
from willfit.errors import BadInputError
from willfit.inputs.key_files import is_modelfile
from willfit.request import Request

SYNTAXES = {".yaml": "YAML", ".yml": "YAML", ".json": "JSON", ".toml": "TOML", ".py": "Python", ".ipynb": "a notebook"}


class Saved(NamedTuple):
    paths: list[str]  # the job's first
    rewritten: Rewrite
    request: Request  # that checks what was saved


def syntax_of(path: str) -> str:
    return "a Modelfile" if is_modelfile(path) else SYNTAXES.get(Path(path).suffix.lower(), "a shell script")


def usual_target(main: str | None) -> str:
    if not main:
        return "job.sh"
    path = Path(main)
    return f"{path}.fixed" if is_modelfile(main) else str(path.with_name(f"{path.stem}.fixed{path.suffix}"))


def require_writable(target: str) -> None:
    path = Path(target)
    if target == "-" or (path.exists() and not path.is_file()):
        raise BadInputError(f"'{target}' is not the name of a file", "--write")
    if not path.parent.is_dir():
        raise BadInputError(f"there is no folder {path.parent}", "--write")


def write_atomically(path: Path, file: Changed, like: str | None) -> None:
    path = path.resolve()  # a link stays a link
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".willfit-") as folder:
            draft = Path(folder, "draft")
            draft.write_bytes(file.after.encode(file.encoding))
            if model := next((each for each in (path, like) if each and Path(each).is_file()), None):
                shutil.copymode(model, draft)
            draft.replace(path)
    except OSError as error:
        raise BadInputError(f"{path} cannot be written: {error.strerror}", "--write") from None


def free_name(target: str, file: str, taken: set[str]) -> str:
    """Beside the target, and named after it."""
    side = Path(file)
    names = (f"{Path(target).stem}.{side.stem}{f'.{n}' if n > 1 else ''}{side.suffix}" for n in count(1))
    paths = (str(Path(target).with_name(name)) for name in names)
    taken.add(path := next(each for each in paths if each not in taken and not os.path.lexists(each)))
    return path


def save(placed: dict[str, Any], request: Request, target: str) -> Saved:
    main = placed["main"]
    if not main and not placed["launch"]:
        raise BadInputError("the job is in no file or command that could be saved", "--write")
    old = original(main) if main else Changed("", "")
    if not old:
        raise BadInputError(f"{main} cannot be read again. Give the job as a file", "--write")
    if syntax_of(target) != syntax_of(main or ""):
        hint = f"the job is saved as {syntax_of(main or '')}, so give a name such as {usual_target(main)}"
        raise BadInputError(hint, "--write")

    taken = {target}
    destination = functools.cache(lambda file: target if file == main else free_name(target, file, taken))

    def new_path(file: str, known_as: object) -> str:
        # A job that changes its folder knows its files by other paths than willfit does.
        is_elsewhere = isinstance(known_as, str) and Path(file).exists() and not Path(known_as).exists()
        return str(Path(destination(file)).absolute()) if is_elsewhere else str(destination(file))

    rewritten = rewrite(placed, new_path)
    job = old._replace(after=old.before if main else f"#!/usr/bin/env bash\n{launch_line(rewritten)}\n")
    sides = {file: changed for file, changed in rewritten.files.items() if file != main}
    for file, changed in sides.items():
        write_atomically(Path(destination(file)), changed, file)
    write_atomically(Path(target), rewritten.files.get(main, job), main)

    unsaved = {f"env.{name}": value for name, value in rewritten.variables.items()} | rewritten.by_hand
    files = [destination(file) if file in sides or file == main else file for file in request.files]
    again = request._replace(
        files=files if main else [*files, target],
        command=shlex.split(rewritten.command) if main else [],
        changes=list((placed["left_over"] | unsaved).items()),
    )
    return Saved([target, *map(destination, sides)], rewritten, again)
