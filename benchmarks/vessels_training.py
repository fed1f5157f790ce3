"""The trainer on experts' outlines, and what each of the paper's preprocessing steps gains.

Needs SKIN_TEST_DATA and the `train` extra, and takes about ten minutes on one core.
"""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.report import Row, print_rows
from benchmarks.vessels_data import (
    DATA,
    LESION_PHOTOGRAPHS,
    PHOTOGRAPHS,
    TUNING_BOXES,
    format_tally,
)
from models.bundle import DataOrigin, ModelBundle, TrainingData
from models.holdout import Split
from models.vessels.box_evaluation import score_box_table
from models.vessels.evaluation import evaluate_model
from models.vessels.model import VesselModel
from models.vessels.preprocessing import PreprocessingConfig
from models.vessels.synthesis.backgrounds import ImageSplit
from models.vessels.synthesis.evaluation_set import generate_evaluation_set
from models.vessels.training.config import TrainingConfig
from models.vessels.training.dataset import AnnotatedPhotograph
from models.vessels.training.train import train_model
from worker.datasets.vessels import load_annotated_photographs

VARIANTS = {
    "the default": TrainingConfig(),
    "the default, from another seed": TrainingConfig(seed=1),
    "without frame removal": TrainingConfig(preprocessing=PreprocessingConfig(remove_frame=False)),
    "without normalisation": TrainingConfig(preprocessing=PreprocessingConfig(normalise=False)),
    "with hair inpainted": TrainingConfig(preprocessing=PreprocessingConfig(inpaint_hair=True)),
    "with bubbles inpainted": TrainingConfig(
        preprocessing=PreprocessingConfig(inpaint_bubbles=True)
    ),
}


def measure() -> list[Row]:
    if not DATA.exists():
        return [Row("Vessel training", "skipped: no photographs in SKIN_TEST_DATA")]
    return [measure_retinas(), *measure_preprocessing()]


def measure_retinas() -> Row:
    examples = load_annotated_photographs(DATA / "hrf" / "manifest.csv").examples
    result = train_model(
        examples, TrainingData(description="HRF", images=DataOrigin.REAL), TrainingConfig()
    )
    assert result.card.evaluation
    figures = result.card.evaluation.figures
    return Row(
        f"Mean Dice on {result.card.evaluation.samples} HRF retinas, against experts' outlines",
        "{dice:.3f} ({dice_min:.2f} to {dice_max:.2f}); sensitivity {sensitivity:.3f}, "
        "specificity {specificity:.3f}; on patches {patch_dice:.3f}".format(**figures),
        "at least 0.81",
        figures["dice"] >= 0.81,
    )


def measure_preprocessing() -> Iterator[Row]:
    """Short runs, scored on the validation photographs: with drawn vessels, and as they are."""
    image_split = ImageSplit.from_directory(PHOTOGRAPHS)
    training = [
        replace(example, split=Split.TRAIN)
        for example in generate_evaluation_set(image_split.training[::6])
    ]
    validation = list(generate_evaluation_set(image_split.validation[::3]))
    data = TrainingData(description="Drawn vessels", images=DataOrigin.SIMULATED)
    for name, config in VARIANTS.items():
        bundle = train_model(training, data, replace(config, steps=300, batch_size=8))
        yield Row(f"Preprocessing: {name}", _format_scores(bundle, validation))


def _format_scores(bundle: ModelBundle, drawn: list[AnnotatedPhotograph]) -> str:
    model = VesselModel(bundle)
    results = score_box_table(model.segmenter, TUNING_BOXES, PHOTOGRAPHS, LESION_PHOTOGRAPHS)
    dice = evaluate_model(model, drawn).figures["dice"]
    return f"Dice {dice:.3f}; {format_tally(results, True)}, {format_tally(results, False)}"


if __name__ == "__main__":
    print_rows(measure())
