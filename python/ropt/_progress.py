"""One line on standard error that says how far a long compile has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE_SECONDS = 0.4
WIDTH = 72

Report = Callable[[str, int, int], object]


@contextmanager
def shown(wanted: bool | None) -> Iterator[Report]:
    """Gives the function that draws the line. Unless told otherwise, it draws only on a terminal or in a notebook."""
    if wanted is None:
        wanted = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    start, has_drawn = time.monotonic(), False

    def report(activity: str, done: int, total: int) -> None:
        nonlocal has_drawn
        if wanted and (elapsed := time.monotonic() - start) > PATIENCE_SECONDS:
            has_drawn = True
            line = f"ropt: {elapsed:.0f}s [{'#' * (20 * done // max(total, 1)):20}] {activity}"
            print(f"\r{line:{WIDTH}.{WIDTH}}", end="", file=sys.stderr, flush=True)

    try:
        yield report
    finally:
        if has_drawn:
            print(f"\r{'':{WIDTH}}\r", end="", file=sys.stderr, flush=True)
