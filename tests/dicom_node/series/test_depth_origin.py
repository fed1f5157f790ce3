"""When Image Acquisition Depth is taken as a depth below the skin surface."""

import pytest
from pydicom import dcmread

from dicom_node.conversion.converter import write_stack
from dicom_node.series.loader import read_sources
from dicom_node.series.sources import FallbackSpacing
from models.images import Stack
from models.modality import ImagingModality
from tests.dicom_node.variants import PATIENT, edit_attributes, make_speckle, write_stack_files


def read_stack(paths):
    (source,) = read_sources(paths, ImagingModality.RCM, FallbackSpacing(step_um=2))
    return source.stack


@pytest.mark.parametrize(
    ("depths_um", "attributes", "expected"),
    [
        pytest.param([14, 16, 18], {}, True, id="starts below the surface"),
        pytest.param([18, 16, 14], {}, True, id="acquired deepest first"),
        pytest.param([-2, 0, 2], {}, True, id="starts above the surface"),
        pytest.param([0, 2, 4], {}, False, id="may count from the first section"),
        pytest.param([-14, -16, -18], {}, False, id="heights"),
        pytest.param([14_000, 16_000, 18_000], {}, False, id="wrong unit"),
        pytest.param([14, 16, 18], {"TissueLocation": "EXVIVO"}, False, id="ex vivo"),
        pytest.param(
            [14, 16, 18], {"ManufacturerModelName": "dermnode import"}, False, id="0.2.0 import"
        ),
    ],
)
def test_read_sources_acquisition_depth_sets_is_from_surface(
    tmp_path, depths_um, attributes, expected
):
    paths = write_stack_files(tmp_path, make_speckle(3), depths_um)
    for path in paths:
        edit_attributes(path, **{"ManufacturerModelName": "Microscope"} | attributes)
    stack = read_stack(paths)
    assert stack.is_from_surface is expected
    if expected:
        assert stack.depths_um == tuple(sorted(depths_um))


def test_write_stack_keeps_steps_and_claims_no_surface(tmp_path):
    paths = write_stack(Stack(make_speckle(3), (14, 15.5, 20), 0.5), PATIENT, tmp_path)
    assert [dcmread(path).ImageAcquisitionDepth for path in paths] == [None] * 3
    stack = read_stack(paths)
    assert (stack.depths_um, stack.is_from_surface) == ((14, 15.5, 20), False)
