"""Detection of an instance's imaging modality from its SOP class and Modality."""

from dataclasses import dataclass

from pydicom import uid

from dicom_node.io.header import Header
from models.modality import ImagingModality

ANALYSED_CLASSES: dict[str, ImagingModality] = {
    uid.ConfocalMicroscopyImageStorage: ImagingModality.RCM,
    uid.ConfocalMicroscopyTiledPyramidalImageStorage: ImagingModality.RCM,
    uid.DermoscopicPhotographyImageStorage: ImagingModality.DERMOSCOPY,
}
ANALYSED_MODALITIES = {"CFM": ImagingModality.RCM, "DMS": ImagingModality.DERMOSCOPY}
GENERIC_CLASSES = (
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
    uid.VLMicroscopicImageStorage,
    uid.VLSlideCoordinatesMicroscopicImageStorage,
    uid.VLPhotographicImageStorage,
)
"""Classes that could show anything."""


@dataclass(frozen=True)
class ModalityDetection:
    """The detected modality. Without one, a rule decides if `generic`; otherwise it is ignored."""

    modality: ImagingModality | None
    is_generic: bool
    reason: str


def detect_modality(header: Header) -> ModalityDetection:
    """Classify an instance by its SOP class, then by its Modality."""
    if header.is_own_result:
        return _ignore_instance("It is a result of dermnode.")
    if header.tissue_location.replace("_", "").replace(" ", "") == "EXVIVO":
        return _ignore_instance("It shows excised tissue (ex vivo).")
    if header.confocal_mode == "FLUORESCENCE":
        return _ignore_instance("It is a fluorescence image.")
    name = uid.UID(header.sop_class_uid).name
    class_description = (
        f"Its class is {name}." if name != header.sop_class_uid else "Its class is private."
    )
    if header.sop_class_uid in ANALYSED_CLASSES:
        return ModalityDetection(ANALYSED_CLASSES[header.sop_class_uid], False, class_description)
    if header.frame_count and header.modality in ANALYSED_MODALITIES:
        return ModalityDetection(
            ANALYSED_MODALITIES[header.modality], False, f"Its modality is {header.modality}."
        )
    if header.sop_class_uid in GENERIC_CLASSES:
        return ModalityDetection(None, True, f"{class_description} That could show anything.")
    return _ignore_instance(
        f"{class_description} That is neither confocal microscopy nor dermoscopy."
    )


def _ignore_instance(reason: str) -> ModalityDetection:
    return ModalityDetection(None, False, reason)
