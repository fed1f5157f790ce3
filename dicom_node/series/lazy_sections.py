"""A stack's sections, decoded when asked for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import overload

from models.errors import InputDeclinedError
from models.images import Section


class LazySections(Sequence[Section]):
    """Decodes on each access and caches nothing, so that memory does not grow with the stack."""

    def __init__(self, decoders: Iterable[Callable[[], Section]]) -> None:
        self._decoders = tuple(decoders)

    def __len__(self) -> int:
        return len(self._decoders)

    def __iter__(self) -> Iterator[Section]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Section: ...
    @overload
    def __getitem__(self, index: slice) -> LazySections: ...
    def __getitem__(self, index: int | slice) -> Section | LazySections:
        if isinstance(index, slice):
            return LazySections(self._decoders[index])
        try:
            return self._decoders[index]()
        except InputDeclinedError as error:
            raise InputDeclinedError(
                f"Section {index % len(self) + 1} of {len(self)}: {error}"
            ) from error
