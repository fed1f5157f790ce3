"""Progress on standard error: a bar on a terminal, and a periodic line in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Self

from worker.cli.output import escape_control_characters

_LOG_INTERVAL_S = 15


class Progress:
    """A ProgressCallback that draws a bar while it is open as a context manager."""

    def __init__(self, stage: str = "") -> None:
        from rich import console, progress

        self._display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn("{task.completed} of {task.total}"),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._task_id = self._display.add_task(stage, total=None)
        self._stage = stage
        self._last_log_time = monotonic()

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._display.live.is_started:
            self._display.stop()

    def __call__(self, stage: str, completed: int, total: int) -> None:
        if stage != self._stage:
            self._stage = stage
            self._display.reset(self._task_id, description=stage)
        self._display.update(self._task_id, completed=completed, total=total)
        if (
            not self._display.live.is_started
            and monotonic() - self._last_log_time > _LOG_INTERVAL_S
        ):
            self._last_log_time = monotonic()
            self.print_line(f"{stage}: {completed} of {total}")

    def print_line(self, line: str) -> None:
        """Print `line` above the bar, with control characters escaped."""
        self._display.console.out(escape_control_characters(line), highlight=False)


@contextmanager
def show_progress_bar(stage: str) -> Iterator[Callable[[float], None]]:
    """Show a bar for one stage. Yields a function that takes the completed fraction, 0 to 1."""
    with Progress(stage) as progress:
        yield lambda fraction: progress(stage, round(100 * fraction), 100)
