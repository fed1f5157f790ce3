"""The baseline's display copy, SEG, SR and summary image, straight from highdicom."""

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes


def build_results(
    originals: list[Dataset],
    labels: np.ndarray,
    names: list[str],
    measurements: dict[str, float],
    summary_image: np.ndarray,
) -> list[Dataset]:
    series, frame_of_reference = hd.UID(), hd.UID()
    copies = [
        _build_capture(dataset, dataset.pixel_array, series, number)
        for number, dataset in enumerate(originals, 1)
    ]
    for number, copy in enumerate(copies):
        copy.FrameOfReferenceUID, copy.PositionReferenceIndicator = frame_of_reference, ""
        copy.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        copy.ImagePositionPatient = [0, 0, -number / 500]
        copy.PixelSpacing, copy.SliceThickness = [0.0005, 0.0005], 0.002
    summary = _build_capture(originals[0], summary_image, hd.UID(), 1)
    return [
        *copies,
        _build_segmentation(copies, labels, names),
        _build_report(copies, measurements),
        summary,
    ]


def _build_identifiers(series: hd.UID | None = None, number: int = 1) -> dict[str, object]:
    return {
        "series_instance_uid": series or hd.UID(),
        "series_number": 1,
        "sop_instance_uid": hd.UID(),
        "instance_number": number,
        "manufacturer": "baseline",
    }


def _build_capture(original: Dataset, pixels: np.ndarray, series: hd.UID, number: int) -> Dataset:
    return hd.sc.SCImage.from_ref_dataset(
        original,
        pixel_array=pixels,
        photometric_interpretation="RGB" if pixels.ndim == 3 else "MONOCHROME2",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "P"),
        **_build_identifiers(series, number),
    )


def _build_segmentation(copies: list[Dataset], labels: np.ndarray, names: list[str]) -> Dataset:
    algorithm = hd.AlgorithmIdentificationSequence(
        "baseline", codes.DCM.ArtificialIntelligence, "1"
    )
    tissue = codes.SCT.Tissue
    return hd.seg.Segmentation(
        copies,
        labels,
        "BINARY",
        [
            hd.seg.SegmentDescription(number, name, tissue, tissue, "AUTOMATIC", algorithm)
            for number, name in enumerate(names, 1)
        ],
        manufacturer_model_name="baseline",
        software_versions="1",
        device_serial_number="1",
        **_build_identifiers(),
    )


def _build_report(copies: list[Dataset], measurements: dict[str, float]) -> Dataset:
    source = hd.sr.SourceImageForRegion.from_source_image(copies[0])
    corners = np.array([[0, 0], [0, 9], [9, 9], [9, 0], [0, 0]], float)
    groups = [
        hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
            hd.sr.TrackingIdentifier(hd.UID(), name),
            referenced_region=hd.sr.ImageRegion("POLYLINE", corners, source),
            measurements=[hd.sr.Measurement(codes.SCT.Length, value, codes.UCUM.Micrometer)],
        )
        for name, value in measurements.items()
    ]
    observer = hd.sr.ObserverContext(
        codes.DCM.Device, hd.sr.DeviceObserverIdentifyingAttributes(hd.UID())
    )
    content = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(observer_device_context=observer), codes.SCT.Imaging, groups
    )
    return hd.sr.ComprehensiveSR(evidence=copies, content=content, **_build_identifiers())
