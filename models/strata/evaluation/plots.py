"""The evaluation's plots, after the paper's figures 2 and 3."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from models.strata.evaluation.evaluate import Prediction
from models.strata.evaluation.metrics import Comparison, compute_accuracy
from models.strata.stratum import Stratum

_POINT_COLOUR = "#0072b2"
_RANKS = ("Best", "Median", "Worst")


def plot_agreement(comparisons: Sequence[Comparison]) -> bytes:
    """Return a PNG of each stack's accuracy, and of predicted against annotated depths."""
    figure = Figure((10, 6.6), layout="constrained")
    axes = figure.subplot_mosaic("AAA;BCD", height_ratios=(2, 3))
    subjects = sorted({comparison.example.subject for comparison in comparisons})
    subject_numbers = [subjects.index(comparison.example.subject) + 1 for comparison in comparisons]
    scores = [100 * compute_accuracy(comparison.confusion) for comparison in comparisons]
    axes["A"].scatter(subject_numbers, scores, 18, _POINT_COLOUR, alpha=0.7, clip_on=False)
    axes["A"].set(xlabel="Subject", ylabel="Accuracy (%)", ylim=(min(*scores, 53) - 3, 100))
    axes["A"].set_title("Accuracy of each stack", loc="left")
    axes["A"].locator_params("x", integer=True, min_n_ticks=1)
    annotated = np.array([comparison.annotated_um for comparison in comparisons]).T
    predicted = np.array([comparison.predicted_um for comparison in comparisons]).T
    for key, stratum, x, y in zip("BCD", list(Stratum)[1:], annotated, predicted, strict=True):
        limits = (0, 1.05 * np.nanmax([*x, *y, 10]))
        axes[key].axline((0, 0), slope=1, color="0.7", linewidth=1)
        axes[key].scatter(x, y, 18, _POINT_COLOUR, alpha=0.55)
        axes[key].set(
            xlabel="Annotated (µm)", ylabel="Predicted (µm)", xlim=limits, ylim=limits, aspect=1
        )
        axes[key].set_title(f"{stratum.title} begins", loc="left", fontsize=10)
    return _encode_png(figure)


def plot_profiles(measured: Sequence[tuple[Prediction, Comparison]]) -> bytes:
    """Return a PNG of the probabilities in the most, median and least accurate stack."""
    ranked = sorted(measured, key=lambda pair: -compute_accuracy(pair[1].confusion))
    figure = Figure((10, 5), layout="constrained")
    selected = (ranked[0], ranked[len(ranked) // 2], ranked[-1])
    for axes, rank, (prediction, comparison) in zip(
        figure.subplots(1, 3), _RANKS, selected, strict=True
    ):
        axes.set_title(f"{rank}: {compute_accuracy(comparison.confusion):.0%}", loc="left")
        _plot_profile(axes, prediction, comparison)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    return _encode_png(figure)


def _plot_profile(axes: Axes, prediction: Prediction, comparison: Comparison) -> None:
    assert prediction.finding is not None
    depths_um = np.subtract(prediction.depths_um, prediction.depths_um[0])
    for stratum, curve in zip(Stratum, prediction.finding.probabilities.T, strict=True):
        axes.plot(curve, depths_um, color=np.divide(stratum.colour, 255), label=stratum.title)
    axes.hlines(comparison.annotated_um, -0.03, 0.5, "black", linewidth=1.2, label="Annotated")
    axes.hlines(
        comparison.predicted_um, 0.5, 1.03, "black", "dashed", linewidth=1.2, label="Predicted"
    )
    axes.set(xlabel="Probability", ylabel="Depth from the first section (µm)", xlim=(-0.03, 1.03))
    axes.invert_yaxis()


def _encode_png(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return file.getvalue()
