"""Progress reporting for long operations, such as training and verification."""

from collections.abc import Callable, Iterable, Iterator, Sized

type ProgressCallback = Callable[[str, int, int], None]
"""Called with the name of a stage, its completed step count and its total step count."""


def ignore_progress(stage: str, completed: int, total: int) -> None:
    """Discard a progress update. This is the default `ProgressCallback`."""


def track_progress[T](
    stage: str, items: Iterable[T], progress: ProgressCallback, total: int | None = None
) -> Iterator[T]:
    """Yield `items`, and call `progress` before the first item and after each item.

    `total` defaults to `len(items)`. Raises TypeError if there is neither.
    """
    if total is None:
        if not isinstance(items, Sized):
            raise TypeError(f"total is required for items of type {type(items).__name__}")
        total = len(items)
    progress(stage, 0, total)
    for completed, item in enumerate(items, 1):
        yield item
        progress(stage, completed, total)
