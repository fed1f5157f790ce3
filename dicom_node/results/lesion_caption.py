"""The line of a summary image that says which lesion it shows."""

from pydicom import Dataset

from dicom_node.io.clinical_context import read_clinical_context

_MAX_LENGTH = 64
"""Tracking ID has no length limit of its own."""
_SIDES = {"L": "left", "R": "right", "B": "both sides"}


def describe_lesion(header: Dataset) -> list[str]:
    """Return a line such as "Lesion: L2. Site: back, left.", or no line if `header` has neither."""
    context = read_clinical_context(header)
    body_site = "" if context.body_site == "SKIN" else context.body_site.lower()
    site = ", ".join(filter(None, (body_site, _SIDES.get(context.laterality))))
    fields = {"Lesion": context.tracking_id, "Site": site}
    line = " ".join(f"{name}: {_truncate_text(text)}." for name, text in fields.items() if text)
    return [line] if line else []


def _truncate_text(text: str) -> str:
    return text if len(text) <= _MAX_LENGTH else f"{text[: _MAX_LENGTH - 1]}…"
