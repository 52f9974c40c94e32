"""The answer of `willfit plan`, which docs/plan.md describes."""

from collections.abc import Callable, Sequence
from typing import Any

from willfit import _core
from willfit.inputs.sources import Sources
from willfit.request import Request

Answer = dict[str, Any]


def with_diffs(plans: list[Answer]) -> list[Answer]:
    """Turns the core's `edits` of each plan into text."""
    if not plans:
        return []
    from willfit.edits.rewrites import describe_edits

    return [describe_edits(plan) for plan in plans]


def advise(
    request: Request,
    *,
    vary: Sequence[str] = (),
    keep: Sequence[str] = (),
    write: str = "",
    first_only: bool = False,
    sources: Sources | None = None,
    progress: Callable[[int], None] = lambda _: None,
) -> Answer:
    """`first_only` gives what `check` shows. `progress` gets the number of variants tried so far."""
    if write:
        from willfit.edits.saving import require_writable

        require_writable(write)
    answer = _core.plan(request, sources or Sources(), vary, keep, first_only, progress)
    plans = answer["plans"]
    main = plans[0]["edits"]["main"] if plans and plans[0]["edits"] else None
    described = {
        "plans": with_diffs(plans),
        "nearest": with_diffs([answer["nearest"]])[0] if answer["nearest"] else None,
        "job_file": main,
    }
    return answer | described | {"written": write_plan(answer, request, write) if write and plans else None}


def write_plan(answer: Answer, request: Request, target: str) -> Answer:
    """Saves the first plan, and checks what was saved."""
    from willfit.edits.rewrites import launch_line
    from willfit.edits.saving import save
    from willfit.errors import BadInputError, WillfitError

    plan = answer["plans"][0]
    if not plan["edits"]:
        raise BadInputError(f"'{plan['title']}' has no file or command to save", "--write")
    saved = save(plan["edits"], request, target)
    try:
        again = _core.check(saved.request, Sources())
        agrees = again["verdict"] == "fits" and again["gpu"]["high_bytes"] == plan["check"]["gpu"]["high_bytes"]
    except WillfitError:
        agrees = False
    rewritten = saved.rewritten
    holds_command = not plan["edits"]["main"]
    return {
        "files": saved.paths,
        "command": launch_line(rewritten) if rewritten.command and not holds_command else None,
        "variables": {} if rewritten.command else rewritten.variables,
        "by_hand": rewritten.by_hand | plan["edits"]["left_over"],
        "still_named": rewritten.unnamed,
        "confirmed": agrees,
    }
