"""The Jinja environment and its filters."""

import shlex
from datetime import timedelta
from http import HTTPStatus

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from db.base import get_utc_now
from worker.analyses.registry import ANALYSES
from worker.text.number_formatting import format_count

_ABBREVIATIONS = {"sc": "SC", "ve": "VE", "dej": "DEJ", "pd": "PD", "auc": "AUC", "iou": "IoU"}
_DURATION_UNITS = (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 10))
"""The symbol, its length in seconds, and the lowest count that is shown in that unit."""


def render_page(
    request: Request, template_name: str, status: int = HTTPStatus.OK, /, **values: object
) -> HTMLResponse:
    """Render a template with `values`, the request's `path`, and its `context` or None."""
    context = getattr(request.state, "context", None)
    template = _ENVIRONMENT.get_template(template_name)
    return HTMLResponse(template.render(path=request.url.path, context=context, **values), status)


def format_duration(duration: timedelta | float) -> str:
    """Format a timedelta or a number of seconds, such as "3 min"."""
    seconds = max(0, duration.total_seconds() if isinstance(duration, timedelta) else duration)
    for symbol, unit_s, min_count in _DURATION_UNITS:
        if seconds >= unit_s * min_count:
            return f"{seconds / unit_s:.0f} {symbol}"
    return f"{seconds:.1f} s"


def format_sentence(text: str) -> str:
    """Capitalise the first letter, and add a full stop if there is none."""
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) or not text else ".")


def _format_person_name(name: str) -> str:
    """Format a DICOM person name as "Family, Given Middle"."""
    family, *other_names = next(filter(None, name.split("=")), "").split("^")
    return ", ".join(filter(None, (family, " ".join(other_names).strip())))


def _format_key(key: str) -> str:
    """Format mean_interface_error_um as "Mean interface error (µm)"."""
    *words, suffix = key.split("_")
    unit = {"um": "(µm)", "percent": "(%)"}.get(suffix, suffix)
    name = " ".join(_ABBREVIATIONS.get(word, word) for word in (*words, unit))
    return name[:1].upper() + name[1:]


def _format_analysis(name: str | None) -> str:
    """A stored job may name an analysis that is no longer registered."""
    return ANALYSES[name].title if name in ANALYSES else name or "Not routed"


_ENVIRONMENT = Environment(
    loader=PackageLoader("worker.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(
    format_age=lambda time: format_duration(get_utc_now() - time),
    format_analysis=_format_analysis,
    format_colour=lambda rgb: f"#{bytes(rgb).hex()}",
    format_count=format_count,
    format_duration=format_duration,
    format_integer="{:,}".format,
    format_key=_format_key,
    format_person_name=_format_person_name,
    format_sentence=format_sentence,
    format_time="{:%Y-%m-%d %H:%M:%S}".format,
    quote_for_shell=lambda path: shlex.quote(str(path)),
)
