"""The notice that a study's images were not analysed, with the reason."""

from pathlib import Path

from dicom_node.io.dicom_file import DicomFile, ObjectType
from dicom_node.io.part10 import read_part10_file
from dicom_node.results import codes
from dicom_node.results.instance_writer import InstanceWriter, ResultSeries
from dicom_node.results.provenance import Provenance, build_caption
from dicom_node.results.references import InstanceReference
from dicom_node.results.secondary_capture import write_captioned_image
from dicom_node.results.sr_document import build_text_container, write_document
from models.summary_layout import (
    NOTE_COLOUR,
    SECONDARY_TEXT_COLOUR,
    create_panel,
    render_paragraphs,
    stack_panels,
)

_TITLE = "Not analysed"
_NO_FINDING = "dermnode did not analyse these images. This is not a negative finding."
_WIDTH_PX = 512


def write_decline_notice(
    original: Path, reason: str, provenance: Provenance, directory: Path
) -> list[DicomFile]:
    """Write the notice as an image and as a text report. Reads none of `original`'s pixels."""
    header = read_part10_file(original).dataset
    instance = InstanceReference.from_header(header)
    writer = InstanceWriter(header, provenance, directory, 1, (instance, reason))
    caption = build_caption(provenance)

    panels = [
        create_panel(_WIDTH_PX, 48),  # clear of the viewer's own corner labels
        render_paragraphs([_NO_FINDING], _WIDTH_PX),
        render_paragraphs([reason], _WIDTH_PX, NOTE_COLOUR),
        render_paragraphs(caption, _WIDTH_PX, SECONDARY_TEXT_COLOUR),
        create_panel(_WIDTH_PX, 48),
    ]
    image = write_captioned_image(
        writer, ResultSeries(ObjectType.NOTICE, _TITLE), stack_panels(panels), [instance], "OT"
    )

    lines = [(codes.COMMENT, _NO_FINDING), (codes.REASON, reason)]
    root = build_text_container(
        codes.NOT_ANALYSED, [*lines, *((codes.COMMENT, line) for line in caption)]
    )
    series = ResultSeries(ObjectType.NOTICE, f"{_TITLE} (text)", is_second=True)
    return [image, write_document(root, [instance], writer, series)]
