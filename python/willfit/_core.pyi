from typing import Any

from willfit.inputs.sources import Sources
from willfit.request import Request

def check(request: Request, sources: Sources, /) -> dict[str, Any]: ...

# An event is its action, address, size and stream.
def replay(events: list[tuple[str, int, int, int]], allocator_options: str, capacity: int, /) -> dict[str, Any]: ...

# Every allocation in order: name, shape, dtype, requested bytes, phase, and the first index after its release.
def trace(request: Request, sources: Sources, /) -> list[list[Any]]: ...

# The basis of each path that has more behind it than source.
def evidence() -> dict[str, str]: ...
