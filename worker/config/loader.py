"""Reading the settings: dermnode.toml, then DERMNODE_* variables, then command-line options."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

from models.errors import DermnodeError
from worker.config.schema import Section, Settings

DEFAULT_FILE = Path("dermnode.toml")
_PREFIX = "DERMNODE_"
_SECRET_NAMES = ("database_url", "broker_url", "authorization")
_ERROR_MESSAGES = {
    "ip_any_network": "write an IP address, or a network such as 192.0.2.0/24, not a host name",
    "tuple_type": 'write a list, such as ["one", "two"]',
    "string_type": "write it in quotes",
    "missing": "this is required",
}


class InvalidSettingsError(DermnodeError):
    """The message names the setting and the correction, and never a value."""


class _EnvironmentSettings(BaseSettings, Settings):  # type: ignore[misc]  # both have a model_config
    """The same fields, in the form from which pydantic-settings reads the environment."""


@dataclass(frozen=True)
class TomlTable:
    """A table of dermnode.toml. `path` is empty for the top level."""

    path: tuple[str, ...]
    section: type[Section]
    is_repeated: bool
    """Whether it is an element of an array of tables, or nested in one."""

    def __str__(self) -> str:
        name = ".".join(self.path)
        return f"[[{name}]]" if self.is_repeated and len(self.path) == 1 else f"[{name}]"


def list_tables(table: TomlTable | None = None) -> Iterator[TomlTable]:
    """Yield `table`, by default the top level, and every table nested in it."""
    table = table or TomlTable((), Settings, False)
    yield table
    for name, field in table.section.model_fields.items():
        inner_type, *_ = get_args(field.annotation) or (field.annotation,)
        if isinstance(inner_type, type) and issubclass(inner_type, Section):
            is_repeated = table.is_repeated or get_origin(field.annotation) is tuple
            yield from list_tables(TomlTable((*table.path, name), inner_type, is_repeated))


def load_settings(config: Path | None = None, **options: object) -> Settings:
    """Read and validate the settings, ignoring `options` that are None.

    Raises InvalidSettingsError.
    """
    file = config or DEFAULT_FILE
    values = _read_file(file) if config or file.exists() else {}
    _merge_values(values, _read_environment())
    _merge_values(values, {name: value for name, value in options.items() if value is not None})
    _resolve_secrets(values, file.parent)
    try:
        return Settings.model_validate(values, context={"base_directory": file.parent})
    except ValidationError as error:
        # A list whose only entry is bad is not also too short.
        errors = [
            details
            for details in error.errors()
            if details["type"] != "too_short" or not details["input"]
        ]
        # Not chained: pydantic keeps the values, and some are secrets.
        raise InvalidSettingsError(
            "bad settings: " + "; ".join(map(_describe_error, errors))
        ) from None


def _read_file(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise InvalidSettingsError(f"cannot read {file}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise InvalidSettingsError(f"cannot read {file}: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidSettingsError(
            f"{file} is not valid TOML: {error}. Text goes in straight quotes, single ones if it"
            " has backslashes; decimals take a point; true and false are in lower case"
        ) from None


def _read_environment() -> dict[str, Any]:
    known_names = [_get_variable_name(("config",))] + [
        _get_variable_name((*table.path, name))
        for table in list_tables()
        for name in table.section.model_fields
        if not table.is_repeated
    ]
    for name, value in os.environ.items():
        if name.upper().startswith(_PREFIX):
            if name.upper() not in known_names:
                raise InvalidSettingsError(
                    f"{name} is not a setting; {_suggest_name(name.upper(), known_names)}"
                )
            if not value.strip():  # usually a script that expanded an unset variable
                raise InvalidSettingsError(f"{name} is empty; give it a value, or unset it")
    try:
        source = EnvSettingsSource(
            _EnvironmentSettings, env_prefix=_PREFIX, env_nested_delimiter="__"
        )
        values = source()
    except SettingsError as error:
        raise InvalidSettingsError(f"a list or table in a variable must be JSON: {error}") from None
    if "data_dir" in values:
        values["data_dir"] = Path(values["data_dir"]).expanduser().absolute()
    return values


def _get_variable_name(path: tuple[str, ...]) -> str:
    return _PREFIX + "__".join(path).upper()


def _merge_values(values: dict[str, Any], overrides: Mapping[str, Any]) -> None:
    for name, value in overrides.items():
        if isinstance(value, dict) and isinstance(values.get(name), dict):
            _merge_values(values[name], value)
        else:
            values[name] = value


def _resolve_secrets(values: object, directory: Path) -> None:
    if isinstance(values, list):
        for element in values:
            _resolve_secrets(element, directory)
    elif isinstance(values, dict):
        for name in values.keys() & _SECRET_NAMES:
            values[name] = _resolve_secret(name, values[name], directory)
        _resolve_secrets(values.get("destinations"), directory)


def _resolve_secret(name: str, value: object, directory: Path) -> object:
    """Replace "file:PATH" or "env:NAME" by the secret. Return any other value unchanged."""
    scheme, _, location = str(value).partition(":")
    if scheme not in ("file", "env"):
        return value
    error_message = "is empty" if scheme == "file" else "is empty or not set"
    try:
        if scheme == "env":
            secret = os.environ.get(location, "")
        else:
            secret = (directory / Path(location).expanduser()).read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        secret = ""
        error_message = f"cannot be read: {getattr(error, 'strerror', 'save it as UTF-8')}"
    if not secret.strip():
        raise InvalidSettingsError(f"{name}: the secret in {value} {error_message}")
    return secret.strip()


def _describe_error(error: ErrorDetails) -> str:
    location = error["loc"]
    path = tuple(part for part in location if isinstance(part, str))
    segments = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location)
    name = "".join(segments)[1:]
    if error["type"] == "extra_forbidden":
        return f"{name} is not a setting{_suggest_correction(path)}"
    message = _ERROR_MESSAGES.get(error["type"], error["msg"].removeprefix("Value error, "))
    table = next((table for table in list_tables() if table.path == path), None)
    if table and error["type"] in ("tuple_type", "model_type"):
        message = f"write it as a table under the heading {table}"
    if _get_variable_name(path) in os.environ:
        name = _get_variable_name(path)
    return f"{name}: {message}" if name else message


def _suggest_correction(path: tuple[str, ...]) -> str:
    *parents, name = path
    owner_tables = [table for table in list_tables() if name in table.section.model_fields]
    if owner_tables and not owner_tables[0].path:
        return " of this table; move it above the file's first [table]"
    if owner_tables:
        return f" here; it belongs under {' or '.join(map(str, owner_tables))}"
    (table,) = (table for table in list_tables() if list(table.path) == parents)
    return f"; {_suggest_name(name.lower(), list(table.section.model_fields))}"


def _suggest_name(name: str, known_names: list[str]) -> str:
    return f"did you mean {get_close_matches(name, known_names, n=1, cutoff=0)[0]}?"
