"""How every benchmark states its results."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    description: str
    measured: str
    """The figure, with both sides of a ratio: "12.1x (0.41 s against 4.96 s)"."""
    target: str = ""
    met: bool | None = None


def print_rows(rows: Iterable[Row]) -> None:
    """Print rows of a Markdown table as they come."""
    for row in rows:
        verdict = {True: "met", False: "MISSED", None: ""}[row.met]
        print(f"| {row.description} | {row.measured} | {row.target} | {verdict} |", flush=True)
