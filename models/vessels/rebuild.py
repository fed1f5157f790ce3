"""Rebuild the shipped vessel model from directories of dermoscopy photographs.

    python -m models.vessels.rebuild PHOTOGRAPHS --lesions MANIFEST --start BUNDLE --out DIRECTORY

It uses a GPU if there is one, and resumes after an interruption.
"""

import argparse
import multiprocessing
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

from models.bundle import DataOrigin, Evaluation, ModelBundle, ModelCard, TrainingData
from models.dermoscopy.features import compute_features, get_channel_count
from models.errors import DermnodeError
from models.vessels import ANALYSIS_NAME
from models.vessels.architecture import Architecture
from models.vessels.box_evaluation import compute_box_metrics, score_box_table
from models.vessels.evaluation import evaluate_model
from models.vessels.model import VesselModel
from models.vessels.preprocessing import PreprocessingConfig
from models.vessels.segmenter import STRIDE_PX, SegmenterParameters
from models.vessels.synthesis.backgrounds import Background, ImageSplit, load_background
from models.vessels.synthesis.boxes import TRAINING_BOXES, read_boxes
from models.vessels.synthesis.distractors import DISTRACTORS, draw_distractor_tile
from models.vessels.synthesis.evaluation_set import generate_evaluation_set
from models.vessels.synthesis.patch_sampler import SyntheticPatchSampler, Tiles
from models.vessels.synthesis.vessel_tiles import draw_vessel_tile
from models.vessels.training.loop import (
    Checkpoint,
    Schedule,
    fit_network,
    predict_outputs,
    resolve_device,
)
from models.vessels.training.networks import CompactNet, build_network
from models.vessels.training.onnx_io import export_onnx, load_onnx


@dataclass(frozen=True)
class RebuildConfig:
    """The size of a rebuild. The defaults are those of the shipped model."""

    rounds: tuple[Schedule, ...] = (Schedule(900, seed=1),)
    """Before each round, predictions on the unmodified photographs give its labels, unless the
    network is untrained."""
    batch_size: int = 8
    patch_px: int = 128
    vessel_tile_count: int = 400
    tiles_per_distractor: int = 2
    trains_segmentation: bool = False
    """If False, the initial model's masks are kept, and only the shape branch is trained."""


FULL_TRAINING = RebuildConfig(
    rounds=(Schedule(3000, seed=1, lr_scale=0.8), Schedule(7000, seed=2, lr_scale=0.7)),
    batch_size=64,
    patch_px=224,
    vessel_tile_count=2000,
    tiles_per_distractor=30,
    trains_segmentation=True,
)
"""Trains the whole residual network, at a size meant for a GPU."""
PARAMETERS = SegmenterParameters(
    architecture=Architecture.COMPACT,
    preprocessing=PreprocessingConfig(working_pixel_um=15),
    threshold=0.5,
    min_evidence=20,
    classifies_shapes=True,
)
_LIMITS = (
    "No expert outlines on dermoscopy were available: outlines and areas are checked only against "
    "drawn vessels.",
    "On real photographs, detection, shapes and patterns are checked only against model-labelled "
    "boxes and lesions, which no clinician saw.",
    "Real looped vessels are not recognised, and a lesion's pattern is often not the labelled one.",
    "No photograph of dark skin was trained or tested on; darkened light skin stood in for it.",
    "Faint vessels, and those in dark pigment, are missed: an empty mask excludes none.",
    "Reddish hair, ink, blood spots and red-brown pigment are sometimes marked.",
)


def rebuild_model(
    image_split: ImageSplit,
    config: RebuildConfig,
    checkpoint_directory: Path,
    device: torch.device,
    executor: Executor,
    start: ModelBundle | None = None,
) -> ModelBundle:
    """Train on `image_split.training`, resuming from `checkpoint_directory`.

    `executor` decodes the photographs and draws the tiles. `start` is a compact or residual model
    whose weights initialise the network.
    """
    if start is None and not config.trains_segmentation:
        raise DermnodeError("start is required unless the segmentation is trained too")
    paths, boxes = image_split.training, read_boxes(TRAINING_BOXES)
    if not config.trains_segmentation:
        paths = [path for path in paths if any(box.shape for box in boxes.get(path.stem, []))]
    box_lists = [boxes.get(path.stem, []) for path in paths]
    mask_paths = [image_split.lesion_masks.get(path.stem) for path in paths]
    unrefined = list(executor.map(load_background, paths, box_lists, mask_paths))
    tiles = draw_tiles(config, device, executor)
    torch.manual_seed(0)
    architecture = Architecture.RESIDUAL if config.trains_segmentation else Architecture.COMPACT
    network = build_network(architecture, get_channel_count(normalise=True), classifies_shapes=True)
    assert isinstance(network, CompactNet)
    if not config.trains_segmentation:
        network.freeze_segmentation()
    if start:
        load_onnx(network, start.weights, allow_missing=True)
    run_digest = repr((config, start and start.card.sha256, [path.stem for path in paths]))
    for round_index, schedule in enumerate(config.rounds):
        is_trained = start is not None or round_index > 0
        backgrounds = _refine_labels(network, unrefined, device) if is_trained else unrefined
        sampler = SyntheticPatchSampler(backgrounds, tiles, config.batch_size, config.patch_px)
        checkpoint = Checkpoint(checkpoint_directory / f"{round_index}.pt", run_digest)
        progress = partial(_print_progress, round_index)
        fit_network(network, sampler.sample_batch, schedule, device, checkpoint, progress)
    # The initial model learned from the training photographs of the first directory.
    directory = image_split.training[0].parent
    image_count = len({*paths, *(p for p in image_split.training if p.parent == directory)})
    return _build_bundle(network, architecture, unrefined[0], image_count)


def draw_tiles(config: RebuildConfig, device: torch.device, executor: Executor) -> Tiles:
    """Draw the vessel and distractor tiles of `config`, and copy them to `device`."""
    vessel_seeds = [(0, index) for index in range(config.vessel_tile_count)]
    vessels = executor.map(draw_vessel_tile, vessel_seeds)
    distractor_count = config.tiles_per_distractor * len(DISTRACTORS)
    distractors = executor.map(draw_distractor_tile, range(distractor_count))
    return Tiles(
        torch.stack([torch.from_numpy(tile).to(device) for tile in vessels]),
        torch.stack([torch.from_numpy(tile).to(device) for tile in distractors]),
    )


def attach_evaluation(
    bundle: ModelBundle, image_split: ImageSplit, reference: Path | None
) -> ModelBundle:
    """Return `bundle` with its metrics on the drawn test set and on the `reference` boxes."""
    model = VesselModel(bundle, torch.get_num_threads())
    drawn = evaluate_model(model, generate_evaluation_set(image_split.test), DataOrigin.SIMULATED)
    description = "Vessels drawn over photographs that were neither trained nor tuned on"
    metrics = drawn.figures
    if reference:
        description += "; the real boxes are model-labelled, on other, unaltered photographs"
        results = score_box_table(model.segmenter, reference, reference.with_suffix(""))
        metrics = metrics | compute_box_metrics(results)
    evaluation = Evaluation(**dict(drawn) | {"description": description, "figures": metrics})
    return ModelBundle.create(
        bundle.card.model_copy(update={"evaluation": evaluation}), bundle.weights
    )


def _refine_labels(
    network: nn.Module, backgrounds: Sequence[Background], device: torch.device
) -> list[Background]:
    @torch.no_grad()
    def refine_background(background: Background) -> Background:
        rows, columns = background.field.shape
        padding = [(0, -rows % STRIDE_PX), (0, -columns % STRIDE_PX), (0, 0)]
        features = compute_features(np.pad(background.rgb, padding, "reflect"), normalise=True)
        logits = predict_outputs(network, torch.from_numpy(features[None]).to(device))[0]
        return background.refine_labels(logits[0, 0, :rows, :columns].cpu().numpy())

    network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        return list(executor.map(refine_background, backgrounds))


def _print_progress(round_index: int, completed_steps: int, total_steps: int, loss: float) -> None:
    if completed_steps % 250 == 1 or completed_steps == total_steps:
        step = f"round {round_index + 1}, step {completed_steps} of {total_steps}"
        print(f"{time.strftime('%X')} {step}, loss {loss:.3f}", flush=True)


def _build_bundle(
    network: nn.Module, architecture: Architecture, background: Background, image_count: int
) -> ModelBundle:
    training = TrainingData(
        description="Vessels drawn over real dermoscopy photographs (ISIC Archive, CC0), and the "
        "network's own outlines of real vessels in model-labelled boxes on them",
        images=DataOrigin.SIMULATED,
        skin="lesional, light",
        subjects=image_count,
        samples=image_count,
    )
    card = ModelCard(
        kind=ANALYSIS_NAME,
        name="drawn-vessels",
        version="1.2",
        training=training,
        evaluation=None,
        limits=_LIMITS,
        parameters=PARAMETERS.model_dump(mode="json") | {"architecture": architecture.value},
    )
    sample = compute_features(background.rgb[:256, :256], normalise=True)
    return ModelBundle.create(card, export_onnx(network, sample))


def _parse_arguments() -> tuple[argparse.Namespace, ImageSplit]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photographs", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the bundle directory")
    parser.add_argument(
        "--lesions", type=Path, help="a manifest (image, mask, split) of more backgrounds"
    )
    parser.add_argument(
        "--reference", type=Path, help="X.csv, with boxes on the photographs in X/, to report on"
    )
    parser.add_argument("--start", type=Path, help="the bundle directory of the initial weights")
    parser.add_argument("--full", action="store_true", help="train the segmentation too")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument(
        "--stage",
        choices=("all", "train", "evaluate"),
        default="all",
        help="evaluate reads the bundle that train wrote, possibly on another machine",
    )
    arguments = parser.parse_args()
    if not (arguments.start or arguments.full or arguments.stage == "evaluate"):
        parser.error("--start is required without --full")
    if not arguments.photographs.is_dir():
        parser.error(f"{arguments.photographs} is not a directory")
    if arguments.lesions and not arguments.lesions.is_file():
        parser.error(f"{arguments.lesions} is not a file")
    image_split = ImageSplit.from_directory(arguments.photographs)
    if not image_split.training or not (image_split.test or arguments.stage == "train"):
        parser.error(f"{arguments.photographs} has too few JPEG or PNG photographs")
    return arguments, image_split.add_lesions(
        arguments.lesions
    ) if arguments.lesions else image_split


def main() -> None:
    """Parse the command line, then train, evaluate and save the bundle."""
    arguments, image_split = _parse_arguments()
    if arguments.stage != "evaluate":
        checkpoint_directory = arguments.out.with_name(f"{arguments.out.name}.checkpoints")
        start = ModelBundle.load(arguments.start) if arguments.start else None
        config = FULL_TRAINING if arguments.full else RebuildConfig()
        device, context = resolve_device(arguments.device), multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(
            torch.get_num_threads(), context, cv2.setNumThreads, (1,)
        ) as executor:
            bundle = rebuild_model(
                image_split, config, checkpoint_directory, device, executor, start
            )
        bundle.save(arguments.out)
        shutil.rmtree(checkpoint_directory)
    bundle = ModelBundle.load(arguments.out)
    if arguments.stage != "train":
        bundle = attach_evaluation(bundle, image_split, arguments.reference)
        bundle.save(arguments.out)
    print(bundle.card.model_dump_json(indent=2))


if __name__ == "__main__":
    main()
