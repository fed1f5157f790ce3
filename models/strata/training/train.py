"""Training of a strata model from annotated stacks."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from models.bundle import NPZ_WEIGHTS_FILE, ModelBundle, ModelCard, TrainingData
from models.errors import DermnodeError, InputDeclinedError
from models.holdout import split_by_subject
from models.progress import ProgressCallback, ignore_progress, track_progress
from models.strata import ANALYSIS_NAME
from models.strata.evaluation.evaluate import EvaluationResult, Prediction, evaluate_model
from models.strata.features.encoder import ROTATION_COUNT
from models.strata.features.multiscale import MultiscaleEncoder, learn_coarse_vocabularies
from models.strata.features.vocabulary import Vocabulary, learn_vocabulary, sample_patches
from models.strata.inference.classifiers import Calibration, InterfaceClassifiers
from models.strata.inference.intervals import MIN_CALIBRATION_CASES
from models.strata.inference.predict import predict_finding
from models.strata.model import StrataModel
from models.strata.preprocessing import preprocess_stack
from models.strata.stratum import Stratum
from models.strata.training.calibration import fit_classifiers
from models.strata.training.dataset import AnnotatedStack
from models.strata.training.feature_extraction import EncodedStack, fit_novelty_threshold, fit_pcas
from models.strata.training.grid_search import Grid, Hyperparameters, Trial, search_grid
from models.strata.training.samples import AnnotatedProfile
from models.strata.training.sparse_logistic import fit_paper_classifier
from models.strata.weights import StrataWeights

_PATCHES_PER_SECTION = 400
_MAX_PATCHES = 400_000
_MIN_STACKS_FOR_ANOMALY_DETECTION = 40


@dataclass(frozen=True)
class TrainingResult:
    """A trained bundle, with its predictions, evaluation and grid search trials."""

    bundle: ModelBundle
    predictions: tuple[Prediction, ...]
    """For each example, from classifiers that were not trained on its subject."""
    evaluation_result: EvaluationResult | None
    """Of the held-out subjects, if there are any."""
    trials: tuple[Trial, ...]


def train_model(
    examples: Sequence[AnnotatedStack],
    data: TrainingData,
    *,
    name: str = "strata",
    version: str = "1",
    search: bool | Grid = False,
    seed: int = 0,
    threads: int = 1,
    progress: ProgressCallback = ignore_progress,
) -> TrainingResult:
    """Train on the training split of `examples`, and evaluate on the test split.

    `search` selects the hyperparameters by cross-validation, over the paper's grid or the one
    given. Raises DermnodeError if there are under 2 training subjects or a stratum is never
    annotated.
    """
    rng, pca_rng, fitting_rng = np.random.default_rng(seed).spawn(3)
    training, test = split_by_subject(examples)
    stacks, predictions = _load_stacks(training, threads, progress)
    strata = _collect_strata(stacks, predictions)

    sections = [image for stack in stacks for image in stack.images]
    patches = sample_patches(sections, min(_PATCHES_PER_SECTION * len(sections), _MAX_PATCHES), rng)
    trials: list[Trial] = []
    if search:
        subjects = [stack.example.subject for stack in stacks for _ in stack.images]
        grid = Grid() if search is True else search
        trials = search_grid(sections, strata, subjects, patches, grid, rng, threads, progress)
    hyperparameters = trials[0].hyperparameters if trials else Hyperparameters()
    progress("Learning visual words", 0, 1)
    vocabulary = learn_vocabulary(patches, hyperparameters.levels, hyperparameters.splits, rng)
    vocabularies = [vocabulary, *learn_coarse_vocabularies(sections, rng)]
    del sections, patches

    histograms = _encode_stacks(stacks, vocabularies, threads, progress)
    progress("Fitting the paper's classifier", 0, 1)
    paper_classifier = fit_paper_classifier(histograms, strata, hyperparameters.c)
    del histograms

    pcas = fit_pcas(stacks, pca_rng)
    profiles = [AnnotatedProfile(stack.example, stack.build_profile(pcas)) for stack in stacks]
    classifiers, out_of_fold_classifiers = fit_classifiers(
        profiles, fit_novelty_threshold(stacks, pca_rng), fitting_rng, progress
    )
    predictions += map(_predict_out_of_fold, profiles, out_of_fold_classifiers, strict=False)

    weights, parameters = StrataWeights(
        vocabularies, paper_classifier, pcas, classifiers
    ).serialise()
    sample_counts = {
        "subjects": len({stack.example.subject for stack in stacks}),
        "samples": len(stacks),
    }
    card = ModelCard(
        kind=ANALYSIS_NAME,
        name=name,
        version=version,
        training=data.model_copy(update=sample_counts),
        evaluation=None,
        limits=tuple(_describe_limitations(classifiers.calibration, len(stacks))),
        parameters=parameters | asdict(hyperparameters),
    )
    evaluation_result = None
    if test:
        model = StrataModel(ModelBundle.create(card, weights, NPZ_WEIGHTS_FILE), threads)
        evaluation_result = evaluate_model(
            model, track_progress("Evaluating", test, progress), data.images
        )
        card = card.model_copy(update={"evaluation": evaluation_result.evaluation})
        predictions += evaluation_result.predictions
    by_example = {id(prediction.example): prediction for prediction in predictions}
    ordered_predictions = tuple(by_example[id(example)] for example in examples)
    return TrainingResult(
        ModelBundle.create(card, weights, NPZ_WEIGHTS_FILE),
        ordered_predictions,
        evaluation_result,
        tuple(trials),
    )


def _load_stacks(
    examples: Sequence[AnnotatedStack], threads: int, progress: ProgressCallback
) -> tuple[list[EncodedStack], list[Prediction]]:
    """Return the preprocessed stacks, and a prediction for each that preprocessing declines."""
    stacks, declined = [], []
    for example in track_progress("Reading", examples, progress):
        try:
            preprocessed = preprocess_stack(example.load_stack(), threads)
            # Copied into this thread's heap, so that the counts can later reuse the memory.
            images = [image.copy() for image in preprocessed.parts]
            stacks.append(EncodedStack(example, preprocessed.layout, images))
        except InputDeclinedError as error:
            declined.append(Prediction(example, decline_reason=str(error)))
    return stacks, declined


def _collect_strata(
    stacks: Sequence[EncodedStack], declined: Sequence[Prediction]
) -> NDArray[np.intp]:
    """Return the strata of all sections. Raises DermnodeError if they cannot be trained on."""
    declined_suffix = (
        f" ({len(declined)} stacks were declined: {declined[0].decline_reason})" if declined else ""
    )
    if (subject_count := len({stack.example.subject for stack in stacks})) < 2:
        raise DermnodeError(
            f"training needs at least 2 subjects besides the held-out ones, "
            f"and has {subject_count}{declined_suffix}"
        )
    strata = np.concatenate([stack.strata for stack in stacks])
    if missing := [stratum.title.lower() for stratum in Stratum if stratum - 1 not in strata]:
        raise DermnodeError(
            f"no training stack has sections annotated as {' or '.join(missing)}{declined_suffix}"
        )
    return strata


def _encode_stacks(
    stacks: Sequence[EncodedStack],
    vocabularies: Sequence[Vocabulary],
    threads: int,
    progress: ProgressCallback,
) -> NDArray[np.float32]:
    """Encode the stacks, and return the paper's histograms of all sections."""
    encoder = MultiscaleEncoder(vocabularies)
    ends = np.cumsum([len(stack.images) for stack in stacks])
    histograms = np.empty((ends[-1], ROTATION_COUNT, vocabularies[0].word_count), np.float32)
    parts = np.split(histograms, ends[:-1])
    for stack, part in zip(track_progress("Encoding", stacks, progress), parts, strict=True):
        part[:] = stack.encode_images(encoder, threads)
    return histograms


def _predict_out_of_fold(stack: AnnotatedProfile, classifiers: InterfaceClassifiers) -> Prediction:
    try:
        finding = predict_finding(stack.profile, classifiers)
    except InputDeclinedError as error:
        return Prediction(stack.example, decline_reason=str(error))
    return Prediction(
        stack.example, finding, depths_um=tuple(stack.profile.layout.depths_um.tolist())
    )


def _describe_limitations(calibration: Calibration, stack_count: int) -> Iterator[str]:
    if not calibration.finds_surface:
        yield "Too few surfaces were annotated to find one: depths are from the first section."
    if stack_count < _MIN_STACKS_FOR_ANOMALY_DETECTION:
        yield "It learned from too few stacks to notice most strata that are out of order."
    if None in calibration.interval_widths:
        yield (
            f"A depth that fewer than {MIN_CALIBRATION_CASES} training stacks could check "
            "has no interval."
        )
