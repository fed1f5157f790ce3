"""The page on results names every code and series number that the writer uses."""

from pathlib import Path

import numpy as np

from dicom_node.results import codes
from dicom_node.results.instance_writer import SERIES_NUMBERS
from models.dermoscopy.image_ops import make_disc_kernel
from models.lesion.measurements import build_measurements as build_outline_measurements
from models.lesion.morphometry import measure_lesion
from models.strata.findings import DepthOrigin
from models.strata.measurements import Boundary, build_measurements
from models.vessels.lesion_vessels import LesionVessels
from models.vessels.measurements import (
    build_area_measurements,
    build_lesion_measurements,
    build_shape_measurements,
)
from models.vessels.morphometry import compute_morphometry
from worker.analyses.registry import ANALYSES

PAGE = (Path(__file__).parents[3] / "docs" / "results.md").read_text(encoding="utf-8")


def test_manual_lists_private_and_segment_codes():
    disc = make_disc_kernel(20) > 0
    morphometry = measure_lesion(np.zeros((*disc.shape, 3), np.uint8), disc, disc.shape)
    actual = [
        *build_measurements([Boundary(1.0)] * 4, DepthOrigin.SURFACE),
        *build_area_measurements(1, 1, 10.0),
        *build_lesion_measurements(LesionVessels(1, 1, None, None, None)),
        *build_outline_measurements(morphometry, 10.0, is_cut_off=False),
        *build_outline_measurements(morphometry, 10.0, is_cut_off=True),
        *build_shape_measurements(compute_morphometry(np.eye(9, dtype=bool)), 1, 10.0, True),
    ]
    own = [code for code in vars(codes).values() if isinstance(code, codes.Code)]
    used = [
        *map(codes.encode_concept, actual),
        *(segment.concept for spec in ANALYSES.values() for segment in spec.results.segments),
        *(code for code in own if code.scheme_designator != "DCM"),
    ]
    assert [code.value for code in used if f"`{code.value}`" not in PAGE] == []


def test_manual_lists_series_numbers():
    assert all(
        f"{role}` | {n}" in PAGE or f"{role} | {n}" in PAGE for role, n in SERIES_NUMBERS.items()
    )
