"""References to other instances."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from pydicom import Dataset

from dicom_node.io.attributes import get_positive_int, get_text
from dicom_node.io.dicom_file import DicomFile
from dicom_node.io.element_encoding import EncodedDataset, encode_code_sequence, encode_elements
from dicom_node.results import codes
from dicom_node.results.instance_writer import InstanceWriter


@dataclass(frozen=True)
class InstanceReference:
    """An instance, or one frame of it."""

    sop_class_uid: str
    sop_uid: str
    series_uid: str
    frame_number: int | None = None

    @classmethod
    def from_header(cls, header: Dataset, frame: int | None = None) -> Self:
        """Reference an original. `frame` counts from 0, and applies only to a multi-frame one."""
        keywords = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID")
        sop_class, sop, series = (get_text(header, keyword).strip('"') for keyword in keywords)
        target = cls(sop_class, sop, series)
        if frame is None or get_positive_int(header, "NumberOfFrames") <= 1:
            return target
        return replace(target, frame_number=frame + 1)

    @classmethod
    def from_file(cls, file: DicomFile) -> Self:
        """Reference a stored file."""
        return cls(file.sop_class_uid, file.sop_uid, file.series_uid)

    def encode_reference(self) -> EncodedDataset:
        """Encode the SOP Instance Reference macro (PS3.3 10.8)."""
        return encode_elements(
            ReferencedSOPClassUID=self.sop_class_uid, ReferencedSOPInstanceUID=self.sop_uid
        )

    def encode_source_image(self, is_same_grid: bool) -> EncodedDataset:
        """Encode an item of a Source Image Sequence."""
        return self.encode_reference() | encode_elements(
            ReferencedFrameNumber=self.frame_number,
            PurposeOfReferenceCodeSequence=encode_code_sequence(codes.SOURCE_IMAGE),
            SpatialLocationsPreserved="YES" if is_same_grid else "NO",
        )


def encode_common_instance_reference(targets: Iterable[InstanceReference]) -> EncodedDataset:
    """Encode the Common Instance Reference module (PS3.3 C.12.2)."""
    return encode_elements(
        ReferencedSeriesSequence=_group_by_series(targets, "ReferencedInstanceSequence") or None
    )


def encode_study_reference(
    targets: Iterable[InstanceReference], writer: InstanceWriter
) -> list[EncodedDataset]:
    """Encode the Hierarchical SOP Instance Reference macro (PS3.3 C.17.2.1)."""
    series = encode_elements(
        ReferencedSeriesSequence=_group_by_series(targets, "ReferencedSOPSequence")
    )
    return [writer.copy_attributes("StudyInstanceUID") | series]


def _group_by_series(targets: Iterable[InstanceReference], keyword: str) -> list[EncodedDataset]:
    series: dict[str, dict[str, EncodedDataset]] = {}
    for target in targets:
        series.setdefault(target.series_uid, {})[target.sop_uid] = target.encode_reference()
    return [
        encode_elements(SeriesInstanceUID=series_uid, **{keyword: instances.values()})
        for series_uid, instances in series.items()
    ]
