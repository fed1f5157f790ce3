"""Rebuilds the shipped lesion model from the ISIC 2017 photographs and their masks.

    python -m models.lesion.rebuild LESIONS --external HAM10000 --out models/shipped/lesion

Each data set is a directory with a manifest.csv of image, mask, subject and split.
An interrupted run resumes from its checkpoint.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from models.bundle import DataOrigin, ModelBundle, TrainingData
from models.errors import DermnodeError
from models.lesion.dataset import LesionExample, crop_lesion_free_skin
from models.lesion.evaluation import evaluate_segmenter
from models.lesion.manifest import read_examples
from models.lesion.segmenter import LesionSegmenter
from models.lesion.training.config import TrainingConfig
from models.lesion.training.train import train_model

MODEL_NAME = "isic-lesion"
MODEL_VERSION = "1.0"
TRAINING_DATA = TrainingData(
    description="Dermoscopy photographs with experts' lesion masks, from the training split of the "
    "ISIC 2017 challenge (Codella et al. 2018, CC0)",
    images=DataOrigin.REAL,
    skin="lesional, light",
)
_LIMITS = (
    "Trained on naevi, melanomas and seborrhoeic keratoses; pink and vascular lesions were "
    "simulated by recolouring these.",
    "Not validated on dark skin, nails, mucosa or acral skin.",
    "Lesion-free skin is often given an outline, mostly marked as unsure. It was trained and "
    "tested only as crops from beside a lesion.",
    "A faint lesion can be missed, and a small lesion beside a large one is ignored.",
    "Border irregularity and asymmetry describe the model's smooth outline, and were not compared "
    "with clinicians' ratings.",
)


def complete_card(
    bundle: ModelBundle, test_examples: Sequence[LesionExample], external: Sequence[LesionExample]
) -> ModelBundle:
    """Return `bundle` with the shipped model's limits and its evaluation on the test sets."""
    segmenter = LesionSegmenter(bundle)
    evaluation = evaluate_segmenter(segmenter, test_examples)
    description = "Experts' masks on photographs from the validation split of ISIC 2017"
    figures = dict(evaluation.figures)
    if skin_crops := [crop for crop in map(crop_lesion_free_skin, test_examples) if crop]:
        description += f", and {len(skin_crops)} lesion-free crops of them"
        figures |= evaluate_segmenter(segmenter, skin_crops).figures
    if external:
        description += (
            f"; the external figures are on {len(external)} photographs of HAM10000 "
            "(Tschandl et al. 2018, 2020)"
        )
        external_figures = evaluate_segmenter(segmenter, external).figures
        figures |= {f"external_{name}": value for name, value in external_figures.items()}
    evaluation = evaluation.model_copy(update={"description": description, "figures": figures})
    update = {"evaluation": evaluation, "limits": (*bundle.card.limits, *_LIMITS)}
    return ModelBundle.create(bundle.card.model_copy(update=update), bundle.weights)


def _print_progress(stage: str, step: int, step_count: int) -> None:
    print(f"{stage}: step {step} of {step_count}", flush=True)


def main() -> None:
    """Train, evaluate and save the bundle, and print its card."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("lesions", type=Path, help="the ISIC 2017 data set")
    parser.add_argument("--out", type=Path, required=True, help="the bundle's directory")
    parser.add_argument("--external", type=Path, help="the HAM10000 data set, for evaluation only")
    parser.add_argument("--encoder", type=Path, help="model.safetensors of facebook/dinov2-small")
    parser.add_argument("--steps", type=int, default=TrainingConfig.step_count)
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    arguments = parser.parse_args()
    checkpoint_path = Path(f"{arguments.out.resolve()}.checkpoint")
    try:
        config = TrainingConfig(step_count=arguments.steps)
        test_examples = read_examples(arguments.lesions, "test")
        external = read_examples(arguments.external, "test") if arguments.external else []
        bundle = train_model(
            read_examples(arguments.lesions, "train"),
            TRAINING_DATA,
            config,
            name=MODEL_NAME,
            version=MODEL_VERSION,
            start=arguments.encoder,
            device_name=arguments.device,
            checkpoint_path=checkpoint_path,
            report_progress=_print_progress,
        )
    except DermnodeError as error:
        parser.error(str(error))
    bundle = complete_card(bundle, test_examples, external)
    bundle.save(arguments.out)
    checkpoint_path.unlink()
    print(bundle.card.model_dump_json(indent=2))


if __name__ == "__main__":
    main()
