"""A line that shows how slow work is getting on."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

BAR_WIDTH = 20


@contextlib.contextmanager
def progress_line(template: str) -> Iterator[Callable[[object], None]]:
    """Shows a count on a terminal's standard error once the work has taken a second, and wipes it at the end."""
    start, shown = time.monotonic(), ""

    def show(count: object) -> None:
        nonlocal shown
        if sys.stderr.isatty() and time.monotonic() - start > 1:
            shown = template.format(count)
            print(f"\r{shown}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if shown:
            print(f"\r{' ' * len(shown)}\r", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """The same for the share of some work that is done."""
    with progress_line("{}") as show:
        yield lambda share: show(f"{label} [{'#' * round(share * BAR_WIDTH):<{BAR_WIDTH}}] {share:4.0%}")
