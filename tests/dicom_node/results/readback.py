"""Results as others read them: through highdicom, and through the validators."""

import re
import subprocess
from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom import dcmread, uid

from tests.support.requirements import require_executable, skip_or_fail

PIXELMED = Path("/usr/share/java/pixelmed.jar")
DOCUMENTS = (uid.ComprehensiveSRStorage, uid.KeyObjectSelectionDocumentStorage)
_UNCHECKED = re.compile(r"^W: .*(VR checker|not yet supported|unsupported SpecificCharacterSet)")
"""Warnings about what DCMTK cannot check, not about the file."""


def filter_by_object_type(files, role):
    return [dcmread(file.path) for file in files if file.object_type == role]


def read_labels(seg_path, images, segment_numbers=None):
    """Segment numbers by (image, row, column), for the SOP Instance UIDs in `images`."""
    return hd.seg.segread(seg_path).get_pixels_by_source_instance(
        images,
        segment_numbers=segment_numbers,
        combine_segments=True,
        assert_missing_frames_are_empty=True,
    )


def resize_labels(grid, shape):
    """Labels at the size of their image, each pixel from the cell that holds its centre."""
    rows, columns = (
        ((np.arange(side) + 0.5) * cells / side).astype(int)
        for side, cells in zip(shape, grid.shape[1:], strict=True)
    )
    return grid[:, rows][:, :, columns]


def read_measurements(sr_path):
    """{code: (value, unit, SOP Instance UID of the image that it is shown on)}."""
    return {
        measurement.name.value: (
            measurement.value,
            measurement.unit.value,
            group.roi.ContentSequence[0].referenced_sop_instance_uid,
        )
        for group in hd.sr.srread(sr_path).content.get_planar_roi_measurement_groups()
        for measurement in group.get_measurements()
    }


def walk_content_items(item):
    """Every content item below this one."""
    for child in item.get("ContentSequence", []):
        yield child
        yield from walk_content_items(child)


def get_concept_code(item):
    concept = item.ConceptNameCodeSequence[0]
    return concept.get("CodeValue") or concept.LongCodeValue


def read_text_items(document):
    return [
        (get_concept_code(item), item.TextValue)
        for item in walk_content_items(document)
        if item.ValueType == "TEXT"
    ]


def find_validation_errors(files, *dsrdump_options):
    """What dciodvfy and dsrdump find wrong."""
    actual = []
    for file in files:
        run = _run_command(require_executable("dciodvfy"), file.path)
        actual += [line for line in run.stderr.splitlines() if line.startswith("Error")]
        if file.sop_class_uid in DOCUMENTS:
            run = _run_command(require_executable("dsrdump"), *dsrdump_options, file.path)
            assert run.returncode == 0, run.stderr
            actual += [s for s in run.stderr.splitlines() if not _UNCHECKED.search(s)]
    return actual


def run_pixelmed(files):
    """The lines that PixelMed's SR validator prints for the documents among `files`."""
    if not PIXELMED.exists():
        skip_or_fail("PixelMed")
    require_executable("javac")  # running a source file takes the compiler
    limits = [f"-Djdk.xml.xpath{limit}Limit=0" for limit in ("ExprOp", "ExprGrp", "TotalOp")]
    run = _run_command(
        require_executable("java"),
        *limits,
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        *("-cp", PIXELMED, Path(__file__).with_name("Validate.java")),
        *(file.path for file in files if file.sop_class_uid in DOCUMENTS),
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.splitlines()


def _run_command(*command):
    return subprocess.run(command, capture_output=True, text=True, errors="replace")
