"""Prediction of a finding from a depth profile."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from models.errors import InputDeclinedError
from models.findings import Note
from models.strata.features.depth_profile import DepthProfile
from models.strata.findings import DISORDER_NOTE_CODE, TILT_NOTE_CODE, DepthOrigin, StrataFinding
from models.strata.inference import (
    anomaly_detection,
    consistency_checks,
    decoding,
    intervals,
    legacy,
)
from models.strata.inference.classifiers import InterfaceClassifiers
from models.strata.measurements import (
    Boundary,
    build_measurements,
    locate_boundaries,
    shift_boundary,
)
from models.strata.stratum import Stratum

STRONG_TILT_DEGREES = 3.2
_MIN_TILT_UM = 14.0
"""The minimum depth difference between the field's halves. Uneven skin can cause a smaller one."""
_NO_SKIN_MESSAGE = "No skin was recognised."
_DISORDERED = Note(
    DISORDER_NOTE_CODE,
    "Some sections look out of place among those above and below them. The depths assume normal "
    "layers: look at the stack for a lesion.",
)
_TILTED = Note(
    TILT_NOTE_CODE,
    "The skin is strongly tilted, so each section cuts several strata. The depths are less sure, "
    "and have no intervals.",
)
_RECORDED_DEPTH_USED = Note(
    "recorded_depth_used",
    "The skin surface was not seen, so the depths rely on the microscope's Image Acquisition "
    "Depth. Their intervals do not include its error.",
)
_DEEPEST_FIRST = Note(
    "deepest_first", "The sections run deepest first, and were measured from the other end."
)
_RECORDED_DEPTH_REJECTED = Note(
    "recorded_depth_rejected",
    "The microscope's Image Acquisition Depth puts skin above the surface, so it was not used.",
)


def predict_finding(
    profile: DepthProfile,
    classifiers: InterfaceClassifiers,
    research: bool = False,
    paper_probabilities: NDArray[np.float32] | None = None,
    recorded_depth_um: float | None = None,
) -> StrataFinding:
    """Label the parts of a profile and measure its depths. Raises InputDeclinedError.

    `paper_probabilities`, of shape (parts, 4), selects the paper's estimator. `recorded_depth_um`
    is the first section's depth below the skin surface, as the microscope recorded it; it gives the
    origin where the model locates no surface.
    """
    if not research and profile.novelty_score > classifiers.calibration.max_novelty_score:
        raise InputDeclinedError(
            "The texture is unlike that of the images that the model learned from: another "
            "microscope, another kind of skin, or not a confocal image."
        )
    if profile.layout.shape[0] == 1:
        return _predict_frame(profile, classifiers, paper_probabilities)
    if not consistency_checks.is_deepest_first(profile, classifiers):
        return _predict_stack(
            profile, classifiers, research, paper_probabilities, recorded_depth_um
        )
    finding = _predict_stack(
        _reverse_profile(profile),
        classifiers,
        research,
        None if paper_probabilities is None else paper_probabilities[::-1],
    )
    last_index = profile.layout.shape[0] - 1
    return replace(
        finding,
        labels=finding.labels[::-1].copy(),
        probabilities=finding.probabilities[::-1].copy(),
        measurements=tuple(
            replace(measurement, section=last_index - measurement.section)
            for measurement in finding.measurements
        ),
        notes=(*finding.notes, _DEEPEST_FIRST),
        deepest_first=True,
    )


def _predict_frame(
    profile: DepthProfile,
    classifiers: InterfaceClassifiers,
    paper_probabilities: NDArray[np.float32] | None,
) -> StrataFinding:
    layout, interface_probabilities = profile.layout, classifiers.predict_proba(profile.features)
    probabilities = (
        decoding.compute_stratum_probabilities(interface_probabilities[:, 1:])
        if paper_probabilities is None
        else paper_probabilities
    )
    is_skin = (interface_probabilities[:, 0] >= 0.5) | (paper_probabilities is not None)
    if not is_skin.any():
        raise InputDeclinedError(_NO_SKIN_MESSAGE)
    labels = np.zeros(layout.shape, np.uint8)
    labels.flat[layout.usable_indices] = is_skin * (probabilities.argmax(axis=1) + 1)
    if labels.size == 1:
        note = f"A single section, which gives no depths: {Stratum(labels.item()).title.lower()}."
    else:
        note = "A mosaic, which gives no depths: each tile has a stratum of its own."
    mean = probabilities[is_skin].mean(axis=0, keepdims=True)
    return StrataFinding(
        labels=labels,
        probabilities=mean,
        origin=None,
        notes=(Note("no_depths", note), *layout.notes),
    )


def _predict_stack(
    profile: DepthProfile,
    classifiers: InterfaceClassifiers,
    research: bool,
    paper_probabilities: NDArray[np.float32] | None,
    recorded_depth_um: float | None = None,
) -> StrataFinding:
    layout, depths_um = profile.layout, profile.depths_um
    posterior = classifiers.compute_posterior(profile.features, depths_um)
    interface_indices = decoding.compute_median_indices(posterior)
    if interface_indices[0] == len(depths_um):
        raise InputDeclinedError(_NO_SKIN_MESSAGE)
    is_tilted = _is_tilted(profile, classifiers, interface_indices)
    notes = layout.notes + _check_order(profile, classifiers, interface_indices, is_tilted)
    # The shallowest section that is known to show skin. Without a surface classifier, that is the
    # first one below the stratum corneum.
    skin_index = min(
        interface_indices[0 if classifiers.calibration.finds_surface else 1], len(depths_um) - 1
    )
    if paper_probabilities is None:
        strata = decoding.build_interface_mask(interface_indices, len(depths_um)).sum(axis=1)
        probabilities = decoding.compute_stratum_probabilities(posterior[1:, :-1].cumsum(axis=1).T)
    else:
        strata, probabilities = paper_probabilities.argmax(axis=1) + 1, paper_probabilities
        interface_indices = np.append(0, decoding.count_interface_indices(strata))
    tops, origin = locate_boundaries(interface_indices, depths_um, layout.usable_indices)
    if not research and paper_probabilities is None and not is_tilted:
        edges_um = decoding.compute_edges_um(depths_um)
        moments = intervals.compute_moments_um(posterior, edges_um, origin is DepthOrigin.SURFACE)
        tops[1:] = map(
            _add_interval, tops[1:], *moments, classifiers.calibration.interval_widths, strict=False
        )
    offset_um = None
    if origin is DepthOrigin.FIRST_SECTION and recorded_depth_um is not None:
        if recorded_depth_um + depths_um[skin_index] < 0:
            notes += (_RECORDED_DEPTH_REJECTED,)
        else:
            offset_um, origin = recorded_depth_um, DepthOrigin.SURFACE
            tops = [shift_boundary(top, offset_um) for top in tops]
            notes += (_RECORDED_DEPTH_USED,)

    labels = np.zeros(layout.shape, np.uint8)
    labels.flat[layout.usable_indices] = strata
    curves = [np.interp(layout.depths_um, depths_um, curve) for curve in probabilities.T]
    all_probabilities = np.column_stack(curves).astype(np.float32)
    return StrataFinding(
        labels=labels,
        probabilities=all_probabilities,
        origin=origin,
        measurements=build_measurements(tops, origin),
        missing_reasons=tuple(top.missing_reason for top in tops[1:]),
        notes=notes,
        first_section_depth_um=offset_um,
    )


def _is_tilted(
    profile: DepthProfile, classifiers: InterfaceClassifiers, interface_indices: NDArray[np.intp]
) -> bool:
    min_degrees = np.degrees(np.arctan(_MIN_TILT_UM / (profile.layout.field_um.min() / 2)))
    tilt_degrees = consistency_checks.estimate_tilt_degrees(profile, classifiers, interface_indices)
    return bool(tilt_degrees > max(STRONG_TILT_DEGREES, min_degrees))


def _check_order(
    profile: DepthProfile,
    classifiers: InterfaceClassifiers,
    interface_indices: NDArray[np.intp],
    is_tilted: bool,
) -> tuple[Note, ...]:
    """Return the notes on order and tilt. Raises InputDeclinedError above a decline threshold."""
    calibration = classifiers.calibration
    violation = consistency_checks.compute_order_violation(profile, classifiers, interface_indices)
    if calibration.checks_reversal:
        violation = max(
            violation, legacy.compute_reversal_score(profile, classifiers, interface_indices)
        )
    checks = [(violation / calibration.max_order_violation, (0.65, 1.0))]
    if classifiers.anomaly_network and not is_tilted:  # Tilt blends strata as a plaque does.
        anomaly_scores = anomaly_detection.compute_anomaly_scores(
            profile, classifiers.anomaly_network
        ).tolist()
        checks += zip(anomaly_scores, calibration.anomaly_thresholds, strict=True)
    if any(score > decline_threshold for score, (_, decline_threshold) in checks):
        raise InputDeclinedError(
            "The sections contradict the order of normal skin: a shallower stratum appears below a "
            "deeper one. This can be a lesion, or movement in depth."
        )
    is_disordered = any(score > note_threshold for score, (note_threshold, _) in checks)
    return (_DISORDERED,) * is_disordered + (_TILTED,) * is_tilted


def _add_interval(
    top: Boundary, mean_um: float, deviation_um: float, width: float | None
) -> Boundary:
    if top.depth_um is None or width is None:
        return top
    return replace(
        top, interval=intervals.build_interval(top.depth_um, mean_um, width * deviation_um)
    )


def _reverse_profile(profile: DepthProfile) -> DepthProfile:
    layout = profile.layout
    usable_indices = layout.shape[0] - 1 - layout.usable_indices[::-1]
    depths_um = layout.depths_um[-1] - layout.depths_um[::-1]
    layout = replace(layout, usable_indices=usable_indices, depths_um=depths_um)
    return replace(profile, layout=layout, quarters=profile.quarters[::-1])
