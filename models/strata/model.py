"""The strata model, as the application uses it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from models.bundle import ModelBundle
from models.images import Stack
from models.strata.features.depth_profile import DepthProfile
from models.strata.features.encoder import normalise_histograms
from models.strata.features.multiscale import MultiscaleEncoder
from models.strata.features.pca import SectionFeatures, compute_section_features
from models.strata.findings import Estimator, StrataFinding
from models.strata.inference.baseline_classifier import predict_paper_probabilities
from models.strata.inference.predict import predict_finding
from models.strata.preprocessing import map_in_threads, preprocess_stack, resample_section
from models.strata.quality import Image
from models.strata.summary_image import render_summary_image
from models.strata.weights import StrataWeights


class StrataModel:
    """A loaded strata bundle. Raises InvalidBundleError if its weights cannot be read."""

    def __init__(self, bundle: ModelBundle, threads: int = 1) -> None:
        self.card, self.threads = bundle.card, threads
        self._weights = StrataWeights.from_bundle(bundle)
        self._encoder = MultiscaleEncoder(self._weights.vocabularies)

    def warm_up(self) -> None:
        """Compile or load every kernel, so that the first analysis does not have to."""
        for dtype in (np.uint8, np.uint16):
            self._encoder.count_words(resample_section(np.zeros((128, 128), dtype), 0.5))

    def analyse(
        self, stack: Stack, *, research: bool = False, estimator: Estimator = Estimator.ORDERED
    ) -> StrataFinding:
        """Label the sections of `stack` and measure the depths of its strata.

        `research` skips the novelty check and gives no intervals. Raises InputDeclinedError.
        """
        weights = self._weights

        def encode_image(image: Image) -> tuple[SectionFeatures, NDArray[np.int32]]:
            by_rotation, by_quarter = self._encoder.count_words(image)
            return compute_section_features(weights.pcas, by_quarter), by_rotation

        preprocessed = preprocess_stack(stack, self.threads)
        section_features, counts = zip(
            *map_in_threads(encode_image, preprocessed.parts, self.threads), strict=True
        )
        paper_probabilities = None
        if estimator is Estimator.PAPER:
            paper_probabilities = predict_paper_probabilities(
                weights.paper_classifier, normalise_histograms(np.array(counts))
            )
        profile = DepthProfile.from_sections(preprocessed.layout, section_features)
        recorded_depth_um = stack.depths_um[0] if stack.is_from_surface else None
        finding = predict_finding(
            profile, weights.classifiers, research, paper_probabilities, recorded_depth_um
        )
        return replace(
            finding,
            images=preprocessed.frames,
            estimator=estimator,
            section_depths_um=stack.depths_um,
        )

    def render_summary(
        self, stack: Stack, finding: StrataFinding, caption: Sequence[str]
    ) -> NDArray[np.uint8]:
        """Render the RGB summary image, with `caption` as its last lines."""
        return render_summary_image(stack.depths_um, finding, caption)
