from collections.abc import Callable, Sequence
from typing import Any

from willfit.inputs.remains import Remains
from willfit.inputs.sources import Sources
from willfit.request import Request

def check(request: Request, sources: Sources, /) -> dict[str, Any]: ...

# Each plan has `edits` in place of a diff: willfit.planning.advise is the one to call.
def plan(
    request: Request,
    sources: Sources,
    vary: Sequence[str],
    keep: Sequence[str],
    first_only: bool,
    progress: Callable[[int], None],
    /,
) -> dict[str, Any]: ...

# The job before any framework reads it: entry, loader, program, installs, assumptions, and settings by their names.
def gather(request: Request, sources: Sources, /) -> dict[str, Any]: ...
def why(remains: Remains, request: Request, sources: Sources, /) -> dict[str, Any]: ...

# The message that PyTorch would print where the simulated job fails, and the tensor. None if it does not fail.
def failure(request: Request, sources: Sources, /) -> dict[str, Any] | None: ...

# An event is its action, address, size and stream.
def replay(events: list[tuple[str, int, int, int]], allocator_options: str, capacity: int, /) -> dict[str, Any]: ...

# Every allocation in order: name, shape, dtype, requested bytes, phase, and the first index after its release.
def trace(request: Request, sources: Sources, /) -> list[list[Any]]: ...

# The requested bytes at the last time that each named point was passed.
def marks(request: Request, sources: Sources, /) -> dict[str, int]: ...

# The basis of each path that has more behind it than source.
def evidence() -> dict[str, str]: ...

# A page has its code, severities, what, why and fix.
def explain(code: str, /) -> dict[str, str]: ...
def finding_pages() -> list[dict[str, str]]: ...
