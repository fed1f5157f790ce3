"""The shipped vessel model on real photographs and on drawn vessels. Requires SKIN_TEST_DATA."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.stats import spearmanr

from benchmarks.report import Row, print_rows
from benchmarks.vessels_data import (
    HAM10000,
    PHOTOGRAPHS,
    REFERENCE,
    build_photograph,
    format_tally,
    read_rgb,
)
from models.bundle import ModelBundle
from models.dermoscopy import quality
from models.dermoscopy.field_of_view import find_field_of_view
from models.dermoscopy.image_ops import (
    Mask,
    Rgb,
    compress_jpeg,
    dilate_mask,
    get_shape,
    resize_image,
    resize_mask,
)
from models.errors import InputDeclinedError
from models.vessels import ANALYSIS_NAME
from models.vessels.box_evaluation import BoxResult, score_box_table
from models.vessels.evaluation import evaluate_model
from models.vessels.lesion_vessels import describe_lesion_vessels
from models.vessels.model import VesselModel
from models.vessels.pattern_evaluation import LabelledLesion, evaluate_patterns, read_pattern_labels
from models.vessels.shapes import VesselShape
from models.vessels.synthesis.backgrounds import ImageSplit, read_image
from models.vessels.synthesis.evaluation_set import generate_evaluation_set

_ASSUMED_FIELD_UM = 14_000
"""The photographs state no scale. This long side stands in for one."""


def measure() -> list[Row]:
    if not REFERENCE.exists():
        return [Row("Vessel accuracy", "skipped: no photographs in SKIN_TEST_DATA")]
    model = VesselModel(ModelBundle.load_shipped(ANALYSIS_NAME))
    reference = score_box_table(model.segmenter, REFERENCE.with_suffix(".csv"), REFERENCE)
    lesional = score_box_table(model.segmenter, HAM10000 / "boxes.csv", HAM10000 / "images")
    names = sorted({result.name for result in reference if result.box.has_vessel})
    with_vessels = [read_rgb(REFERENCE / f"{name}.jpg") for name in names]
    return [
        *report_boxes("ISIC", reference, target=0.95),
        *report_boxes("HAM10000 lesions", lesional, target=0.98),
        *report_shapes("HAM10000 lesions", lesional),
        report_patterns(model),
        report_view_correlation(model),
        *report_cropping(model, with_vessels),
        *report_stability(model, with_vessels),
        report_drawn_dice(model),
        report_declined(),
    ]


def report_boxes(source: str, results: Sequence[BoxResult], target: float) -> Iterator[Row]:
    """Yield the fractions found and clean, with intervals from a bootstrap over photographs."""
    names = sorted({result.name for result in results})
    resamples = np.random.default_rng(0).integers(len(names), size=(2000, len(names)))
    for has_vessel in (True, False):
        subset = [result for result in results if result.box.has_vessel == has_vessel]
        counts = np.zeros((len(names), 2))
        for result in subset:
            counts[names.index(result.name)] += result.agrees, 1
        fraction = counts[:, 0].sum() / len(subset)
        low, high = np.percentile(np.divide(*counts[resamples].sum(axis=1).T), (2.5, 97.5))
        tally = format_tally(subset, has_vessel)
        yield Row(
            f"{source}: model-labelled boxes {'with' if has_vessel else 'without'} a vessel",
            f"{fraction:.1%} ({tally}; 95% by image: {low:.0%} to {high:.0%})",
            f"at least {target:.0%}",
            bool(fraction >= target),
        )
        for content in sorted({result.box.content for result in subset}):
            matches = [result for result in subset if result.box.content == content]
            yield Row(f"... {content}", format_tally(matches, has_vessel))


def report_shapes(source: str, results: Sequence[BoxResult]) -> Iterator[Row]:
    """Yield the agreement of the boxes' shapes, overall and by label."""
    labelled = [result for result in results if result.box.shape]
    fraction = np.mean([result.has_labelled_shape for result in labelled])
    measured = f"{fraction:.1%} of {len(labelled)}"
    yield Row(
        f"{source}: shape as model-labelled", measured, "at least 75%", bool(fraction >= 0.75)
    )
    for shape in VesselShape:
        agreements = [result.has_labelled_shape for result in labelled if result.box.shape is shape]
        yield Row(f"... {shape}", f"{sum(agreements)} of {len(agreements)}")


def report_patterns(model: VesselModel) -> Row:
    """Compare lesion patterns with their model-made labels, inside the experts' lesion masks."""
    lesions = (
        LabelledLesion(
            build_photograph(read_rgb(HAM10000 / "images" / f"{name}.jpg")),
            read_rgb(HAM10000 / "masks" / f"{name}.png").any(axis=2),
            pattern,
            subject=name,
        )
        for name, pattern in read_pattern_labels(HAM10000 / "patterns.csv", "isic_id").items()
    )
    evaluation = evaluate_patterns(model, lesions)
    details = ", ".join(f"{key} {value:.0%}" for key, value in evaluation.figures.items())
    is_met = evaluation.figures["pattern_agreement"] >= 0.75
    return Row(
        f"Patterns of {evaluation.samples} HAM10000 lesions", details, "at least 75%", is_met
    )


def report_view_correlation(model: VesselModel) -> Row:
    """Correlate the lesion's vessel share between photographs of one lesion."""
    views = defaultdict(list)
    with (HAM10000 / "manifest.csv").open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            views[row["subject"]].append(row)

    def measure_share(row: dict[str, str]) -> float | None:
        segmentation = model.segmenter.segment(read_image(HAM10000 / row["image"]))
        lesion_mask = read_rgb(HAM10000 / row["mask"]).any(axis=2)
        return describe_lesion_vessels(segmentation, lesion_mask).lesion_share_percent

    repeated = [rows for rows in views.values() if len(rows) > 1]
    pairs = [pair for rows in repeated for pair in combinations(map(measure_share, rows), 2)]
    correlation = spearmanr(*zip(*pairs, strict=True)).statistic
    return Row(
        f"Rank correlation of the lesion's vessel share in {len(pairs)} pairs of views",
        f"{correlation:.2f}",
        "at least 0.85",
        bool(correlation >= 0.85),
    )


def report_cropping(model: VesselModel, images: Sequence[Rgb]) -> Iterator[Row]:
    """Yield the change of vessel area in the central 80% when the rest is cropped away."""
    for has_scale in (False, True):
        changes = []
        for rgb in images:
            pixel_um = _ASSUMED_FIELD_UM / max(get_shape(rgb)) if has_scale else None
            centre = tuple(slice(side // 10, side - side // 10) for side in get_shape(rgb))
            before = _predict_mask(model, rgb, pixel_um)[centre].sum()
            after = _predict_mask(model, rgb[centre], pixel_um).sum()
            changes.append(abs(after - before) / max(before, 1))
        yield Row(
            f"Area change of {len(images)} photographs cropped to 80%, "
            f"scale {'known' if has_scale else 'unknown'}",
            f"median {np.median(changes):.1%}, at most {max(changes):.1%}",
            "median at most 6%",
            bool(np.median(changes) <= 0.06),
        )


def report_stability(model: VesselModel, images: Sequence[Rgb]) -> Iterator[Row]:
    """Yield the pooled Dice between the masks of each image before and after a change."""
    changes: dict[str, Callable[[Rgb], Mask]] = {
        "flipped": lambda rgb: np.fliplr(_predict_mask(model, np.fliplr(rgb))),
        "rotated by 90°": lambda rgb: np.rot90(_predict_mask(model, np.rot90(rgb)), -1),
        "saved as JPEG 90": lambda rgb: _predict_mask(model, compress_jpeg(rgb, 90)),
        "at twice the size": lambda rgb: resize_mask(
            _predict_mask(model, resize_image(rgb, (2 * rgb.shape[0], 2 * rgb.shape[1]))),
            get_shape(rgb),
        ),
    }
    originals = [_predict_mask(model, rgb) for rgb in images]
    for change, predict_changed in changes.items():
        pairs = list(zip(originals, map(predict_changed, images), strict=True))
        total_px = sum(a.sum() + b.sum() for a, b in pairs)
        exact_px = sum(2 * (a & b).sum() for a, b in pairs)
        near_px = sum(
            (a & dilate_mask(b, 1)).sum() + (b & dilate_mask(a, 1)).sum() for a, b in pairs
        )
        yield Row(
            f"Pooled Dice of {len(pairs)} real photographs' masks with their own, {change}",
            f"{near_px / total_px:.3f} within 1 px ({exact_px / total_px:.3f} exactly)",
            "at least 0.90",
            bool(near_px >= 0.9 * total_px),
        )


def report_drawn_dice(model: VesselModel) -> Row:
    """Evaluate on the fixed test set of drawn vessels."""
    examples = generate_evaluation_set(ImageSplit.from_directory(PHOTOGRAPHS).test)
    evaluation = evaluate_model(model, examples)
    mean, low, high = (evaluation.figures[key] for key in ("dice", "dice_min", "dice_max"))
    return Row(
        f"Mean Dice of drawn vessels on {evaluation.samples} unseen photographs, whole images",
        f"{mean:.3f} ({low:.2f} to {high:.2f})",
        "at least 0.84",
        mean >= 0.84,
    )


def report_declined() -> Row:
    """Count the real photographs that fail the quality checks."""
    paths, declined_count = [*PHOTOGRAPHS.iterdir(), *REFERENCE.iterdir()], 0
    for rgb in map(read_image, paths):
        field = find_field_of_view(rgb)
        try:
            quality.check_image_quality(field.blacken_border(rgb), field)
        except InputDeclinedError:
            declined_count += 1
    is_met = declined_count <= 0.01 * len(paths)
    return Row(
        "Real photographs declined", f"{declined_count} of {len(paths)}", "at most 1%", is_met
    )


def _predict_mask(model: VesselModel, rgb: Rgb, pixel_um: float | None = None) -> Mask:
    return model.analyse(build_photograph(rgb, pixel_um), research=True).mask


if __name__ == "__main__":
    print_rows(measure())
