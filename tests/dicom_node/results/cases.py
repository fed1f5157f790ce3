"""Sources and findings with known content, so that the writer is tested without a model."""

from dataclasses import dataclass, replace

import numpy as np
from pydicom import dcmread
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from dicom_node.conversion.converter import write_photograph, write_stack
from dicom_node.conversion.iod_builder import Identity
from dicom_node.io.dicom_file import ObjectType, ReferenceTarget
from dicom_node.io.part10 import read_part10_file
from dicom_node.results.description import DescribedFinding
from dicom_node.results.provenance import Provenance
from dicom_node.results.rejection_note import StudyIdentity
from dicom_node.results.writer import write_results
from dicom_node.series.sources import PhotographSource, StackSource
from models.bundle import DataOrigin, ModelCard, TrainingData
from models.findings import Note
from models.images import Photograph, Stack
from models.measurement import Measurement, Unit
from models.strata.findings import DepthOrigin, StrataFinding
from models.vessels.findings import VesselFinding
from worker.analyses.strata import STRATA
from worker.analyses.vessels import VESSELS

ALL_OBJECT_TYPES = (ObjectType.COPY, ObjectType.SEG, ObjectType.SR, ObjectType.SUMMARY)
CARD = ModelCard(
    kind="strata",
    name="test-model",
    version="1.2",
    sha256="ab" * 32,
    training=TrainingData(description="none", images=DataOrigin.SIMULATED),
    evaluation=None,
)
PROVENANCE = Provenance((CARD,))
IDENTITY = Identity(
    "P-17", "Müller^Zoë", "1970-02-03", "F", "CLINIC", "A-99", study_date="2024-05-06", lesion="L2"
)
STUDY = StudyIdentity("P-17", "CLINIC", "Müller^Zoë", "1.2.3.4", "A-99")
SUMMARY_IMAGE = np.random.default_rng(0).integers(0, 256, (31, 45, 3), np.uint8)


@dataclass(frozen=True)
class Case:
    source: StackSource | PhotographSource
    finding: StrataFinding | VesselFinding

    def write(self, directory, provenance=PROVENANCE, **options):
        options = {
            "object_types": ALL_OBJECT_TYPES,
            "references": [ReferenceTarget.VIEWABLE],
        } | options
        analysis = STRATA if isinstance(self.finding, StrataFinding) else VESSELS
        findings = [DescribedFinding(self.finding, analysis.results, provenance.cards[0])]
        return write_results(self.source, findings, SUMMARY_IMAGE, provenance, directory, **options)

    def replace_finding(self, **changes):
        return replace(self, finding=replace(self.finding, **changes))


def make_stack_case(
    directory, labels=(1, 1, 2, 2, 2, 3, 4), shape=(21, 27), max_value=255, identity=IDENTITY
):
    """`labels` has a stratum, or a grid of them, for each section."""
    labels = np.array(labels, np.uint8)
    labels = labels.reshape(len(labels), *(labels.shape[1:] or (1, 1)))
    pixels = np.random.default_rng(1).integers(
        0, max_value + 1, (len(labels), *shape), np.uint8 if max_value < 256 else np.uint16
    )
    stack = Stack(list(pixels), tuple(10.0 + 2 * n for n in range(len(labels))), 0.5, max_value)
    paths = tuple(write_stack(stack, identity, directory))
    headers = tuple(dcmread(path, stop_before_pixels=True) for path in paths)
    original = read_part10_file(paths[0])
    note = "Pixels of 0.5 µm, from the header."
    source = StackSource(stack, headers, (0,) * len(paths), paths, note, identity.phantom, original)
    last, um = len(labels) - 1, Unit.MICROMETRE
    measurements = (
        Measurement("ve_depth_um", "Depth of epidermis", 3, um, (2, 4.5), section=min(2, last)),
        Measurement("stratum_corneum_thickness_um", "Corneum", 3.5, um, section=min(2, last)),
        Measurement("dej_depth_um", "Depth of junction", 9, um, remark="uncertain", section=last),
        Measurement("pd_depth_um", "Depth of dermis", None, um, remark="not reached", section=last),
        Measurement("unsupported_um", "Not supported", 1, um, reported=False),
    )
    probabilities = np.full((len(labels), 4), 0.25, np.float32)
    finding = StrataFinding(
        labels=labels,
        probabilities=probabilities,
        origin=DepthOrigin.FIRST_SECTION,
        measurements=measurements,
        notes=(Note("test", "A note."),),
    )
    return Case(source, finding)


def make_photograph_case(directory, shape=(35, 53), pixel_um=20.0, identity=IDENTITY, rgb=None):
    if rgb is None:
        rgb = np.random.default_rng(2).integers(0, 256, (*shape, 3), np.uint8)
    return load_photograph_case(write_photograph(rgb, pixel_um, identity, directory), rgb, pixel_um)


def load_photograph_case(path, rgb, pixel_um=None):
    """For a photograph that is in a DICOM file already."""
    shape = rgb.shape[:2]
    original = read_part10_file(path)
    header = original.dataset
    photograph = Photograph(rgb, shape, pixel_um)
    source = PhotographSource(photograph, header, path, "No scale.", False, lambda: rgb, original)
    mask = np.zeros(shape, bool)
    mask[shape[0] // 8 : shape[0] // 4, : shape[1] // 2] = mask[-1, -1] = True
    area = (
        Measurement("area_mm2", "Vessel area", 0.04, Unit.SQUARE_MILLIMETRE)
        if pixel_um
        else Measurement("area_px", "Vessel area", 105, Unit.PIXELS)
    )
    measurements = (
        area,
        Measurement("fraction_percent", "Vessel area fraction", 5.7, Unit.PERCENT),
        Measurement("vessels_count", "Vessels", 2, Unit.COUNT),
        Measurement("tortuosity_ratio", "Tortuosity", 1.07, Unit.RATIO),
        Measurement("length_mm", "Vessel length", 1.5, Unit.MILLIMETRE),
    )
    return Case(
        source, VesselFinding(labels=mask[np.newaxis].view(np.uint8), measurements=measurements)
    )


def remove_vessels(case):
    nothing = Measurement("fraction_percent", "Vessel area fraction", 0, Unit.PERCENT)
    return case.replace_finding(
        labels=np.zeros_like(case.finding.labels),
        measurements=(replace(nothing, remark="none detected"),),
    )


def edit_case(case, **attributes):
    """A photograph's case after a change to its file. Bytes go in unchecked, and None deletes."""
    dataset = dcmread(case.source.path)
    for keyword, value in attributes.items():
        if value is None:
            dataset.pop(keyword, None)
        elif not isinstance(value, bytes):
            setattr(dataset, keyword, value)
    dataset.save_as(case.source.path)
    dataset = dcmread(case.source.path)
    for keyword, value in attributes.items():
        if isinstance(value, bytes):
            tag, padded = Tag(keyword), value + b" " * (len(value) % 2)
            dataset[tag] = RawDataElement(
                tag, dictionary_VR(tag), len(padded), padded, 0, False, True
            )
    dataset.save_as(case.source.path)
    original = read_part10_file(case.source.path)
    return replace(case, source=replace(case.source, header=original.dataset, original=original))
