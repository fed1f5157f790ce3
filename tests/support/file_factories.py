"""Small inputs, as devices export them."""

import csv

import numpy as np
from PIL import Image

from dicom_node.conversion.converter import write_stack
from dicom_node.conversion.iod_builder import Identity
from models.images import Stack


def make_noise_sections(seed, section_count=4, side_px=64):
    return list(
        np.random.default_rng(seed).integers(0, 256, (section_count, side_px, side_px), np.uint8)
    )


def write_export(directory, sections):
    """A VivaScope export: palette BMP files, with a footer."""
    directory.mkdir(parents=True)
    for index, section in enumerate(sections):
        framed = np.pad(section, ((0, 12), (0, 0)), constant_values=255)
        Image.fromarray(framed).convert("P").save(directory / f"v{index:07}.bmp")
    return directory


def write_series(directory, seed, patient_id="P1", phantom=False):
    stack = Stack(make_noise_sections(seed), (0, 2, 4, 6), 0.5)
    return write_stack(stack, Identity(patient_id, phantom=phantom), directory)


def write_photograph_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (64, 48), (220, 160, 150)).save(path)
    return path


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
