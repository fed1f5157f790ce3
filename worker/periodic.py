"""Background threads whose work is repeated, so that a failed run needs no recovery."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger(__name__)
_MIN_LOG_INTERVAL_S = 60
_last_logged_at: dict[str, float] = {}


@contextmanager
def log_and_suppress_errors(activity: str) -> Iterator[None]:
    """Catch any `Exception`, and log it at most once a minute for each `activity`."""
    try:
        yield
    except Exception:
        if time.time() - _last_logged_at.get(activity, 0) > _MIN_LOG_INTERVAL_S:
            _last_logged_at[activity] = time.time()
            log.exception("%s failed", activity)


@contextmanager
def run_periodically(
    activity: str, function: Callable[[], object], interval: timedelta, run_at_start: bool = False
) -> Iterator[None]:
    """Call `function` in a thread after every `interval`, until the block exits.

    With `run_at_start`, the first call does not wait.
    """
    stop = threading.Event()

    def run_loop() -> None:
        delay_s = 0 if run_at_start else interval.total_seconds()
        while not stop.wait(delay_s):
            delay_s = interval.total_seconds()
            with log_and_suppress_errors(activity):
                function()

    threading.Thread(target=run_loop, daemon=True, name=activity).start()
    try:
        yield
    finally:
        stop.set()
