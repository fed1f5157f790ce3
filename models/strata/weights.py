"""The learned parameters of a strata model, and their serialisation in a bundle."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from models.bundle import ModelBundle
from models.errors import InvalidBundleError
from models.strata import ANALYSIS_NAME
from models.strata.features.multiscale import COARSE_SCALE_COUNT
from models.strata.features.pca import HistogramPca
from models.strata.features.vocabulary import Vocabulary
from models.strata.inference.classifiers import Calibration, InterfaceClassifiers
from models.strata.inference.linear import Linear
from models.strata.inference.mlp import Network

# Prefixes of the keys in weights.npz. Released bundles use them, so they must not change.
_PAPER_KEY, _SECTION_KEY, _CONTEXT_KEY, _ANOMALY_KEY = "paper", "alone", "context", "intrusions"


@dataclass(frozen=True)
class StrataWeights:
    """Everything that training produces."""

    vocabularies: Sequence[Vocabulary]
    """One for each scale, finest first."""
    paper_classifier: Linear
    pcas: Sequence[HistogramPca]
    """One for each scale, finest first."""
    classifiers: InterfaceClassifiers

    def serialise(self) -> tuple[bytes, dict[str, JsonValue]]:
        """Return the content of weights.npz, and the card's parameters."""
        networks = {
            _SECTION_KEY: self.classifiers.section_network,
            _CONTEXT_KEY: self.classifiers.context_network,
            _ANOMALY_KEY: self.classifiers.anomaly_network,
        }
        layers = {_PAPER_KEY: self.paper_classifier}
        for key, network in networks.items():
            if network:
                layers |= {f"{key}_hidden": network.hidden, f"{key}_output": network.output}
        arrays: dict[str, NDArray[np.floating]] = {}
        for key, layer in layers.items():
            arrays |= {f"{key}_weights": layer.weights, f"{key}_bias": layer.bias}
        for scale, (vocabulary, pca) in enumerate(zip(self.vocabularies, self.pcas, strict=True)):
            arrays |= {
                f"whitening_{scale}": vocabulary.whitening,
                f"centroids_{scale}": vocabulary.centroids,
                f"mean_{scale}": pca.mean,
                f"axes_{scale}": pca.axes.astype(np.float16),
                f"scales_{scale}": pca.scales,
            }
        file = io.BytesIO()
        np.savez_compressed(file, allow_pickle=False, **arrays)
        calibration = self.classifiers.calibration.model_dump(mode="json", by_alias=True)
        return file.getvalue(), {"calibration": calibration}

    @classmethod
    def from_bundle(cls, bundle: ModelBundle) -> Self:
        """Deserialise the weights of `bundle`. Raises InvalidBundleError."""
        if bundle.card.kind != ANALYSIS_NAME:
            raise InvalidBundleError(f"{bundle.card.label} is not a strata model")

        def read_linear(key: str) -> Linear:
            return Linear(arrays[f"{key}_weights"], arrays[f"{key}_bias"])

        def read_network(key: str) -> Network:
            return Network(read_linear(f"{key}_hidden"), read_linear(f"{key}_output"))

        def read_vocabulary(scale: int) -> Vocabulary:
            return Vocabulary(arrays[f"whitening_{scale}"], arrays[f"centroids_{scale}"])

        def read_pca(scale: int) -> HistogramPca:
            axes = arrays[f"axes_{scale}"].astype(np.float32)
            return HistogramPca(arrays[f"mean_{scale}"], axes, arrays[f"scales_{scale}"])

        scales = range(1 + COARSE_SCALE_COUNT)
        try:
            arrays = np.load(io.BytesIO(bundle.weights), allow_pickle=False)
            calibration = Calibration.model_validate(bundle.card.parameters["calibration"])
            return cls(
                [read_vocabulary(scale) for scale in scales],
                read_linear(_PAPER_KEY),
                [read_pca(scale) for scale in scales],
                InterfaceClassifiers(
                    read_network(_SECTION_KEY),
                    read_network(_CONTEXT_KEY),
                    calibration,
                    read_network(_ANOMALY_KEY) if calibration.anomaly_thresholds else None,
                ),
            )
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            raise InvalidBundleError(
                f"{bundle.card.label} has weights that cannot be read"
            ) from error
