"""How a benchmark ends."""

import signal
import sys
from collections.abc import Callable

from . import Failure
from .site import STOP_SIGNALS


def exit_status(benchmark: Callable[[], int | None]) -> int:
    """Runs it so that any signal to stop unwinds it, which ends its servers."""
    for stop in STOP_SIGNALS:
        signal.signal(stop, signal.default_int_handler)
    try:
        return benchmark() or 0
    except (Failure, OSError) as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
