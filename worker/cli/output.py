"""Terminal output, and the Typer application that every command starts from."""

import getpass
import json
from collections.abc import Iterable, Sequence
from datetime import datetime

import typer


def create_app(summary: str | None = None, example: str | None = None) -> typer.Typer:
    """Create the application of one command, or with `summary`, of a group of commands."""
    return typer.Typer(
        help=summary,
        epilog=example and f"Example: {example}",
        no_args_is_help=summary is not None,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def get_cli_actor() -> str:
    """Return the operating system's user as an actor of the audit trail."""
    return f"cli:{getpass.getuser()}"


def escape_control_characters(value: object) -> str:
    """Format `value` for a terminal, escaping the control characters that a header may hold."""
    if value is None:
        return ""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in str(value)
    )


def print_line(value: object) -> None:
    """Print a line that contains untrusted text, such as a path or a header value."""
    print(escape_control_characters(value))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print one untruncated line for each row, so that the output can be searched and piped."""
    lines = [list(headings), *([escape_control_characters(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for index, line in enumerate(lines):
        text = "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        typer.secho(text.rstrip(), bold=index == 0)


def print_json(value: object) -> None:
    """Print `value` as JSON, with times in ISO 8601 and other objects as strings."""
    print(json.dumps(value, indent=2, default=_serialise_value))


def _serialise_value(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)
