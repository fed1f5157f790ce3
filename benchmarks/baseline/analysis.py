"""The two papers' methods in NumPy and onnxruntime, on two threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
from PIL import Image
from pydicom import Dataset

from benchmarks.baseline.results import build_results
from models.bundle import ModelBundle
from models.strata.weights import StrataWeights
from tests.models.strata.reference import count_words

STRATA = ["corneum", "epidermis", "junction", "dermis"]


class Analysis:
    def __init__(self, network: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        self._network = onnxruntime.InferenceSession(network, options)
        self._weights = StrataWeights.from_bundle(ModelBundle.load_shipped("strata"))

    def analyse_stack(self, sections: list[Dataset]) -> list[Dataset]:
        with ThreadPoolExecutor(2) as pool:
            labels = np.array(list(pool.map(self._classify_section, sections)), np.uint8)
        thicknesses = 2.0 * np.bincount(labels, minlength=4)[:3]
        measurements = dict(zip(STRATA[:3], thicknesses, strict=True))
        measurements |= {f"depth {n}": um for n, um in enumerate(thicknesses.cumsum(), 1)}
        pixels = np.stack([dataset.pixel_array for dataset in sections])
        side_view = Image.fromarray(pixels[:, pixels.shape[1] // 2]).resize((1000, 600))
        masks = np.broadcast_to(labels[:, None, None] + 1, pixels.shape)
        return build_results(
            sections, masks, STRATA, measurements, np.asarray(side_view.convert("RGB"))
        )

    def analyse_photograph(self, photograph: Dataset) -> list[Dataset]:
        rgb = photograph.pixel_array
        batch = np.ascontiguousarray(rgb.transpose(2, 0, 1)[None], np.float32) / 255
        (logits,) = self._network.run(None, {self._network.get_inputs()[0].name: batch})
        mask = logits[0] > 0
        overlay = np.where(mask[0, ..., None], np.uint8([0, 255, 0]), rgb)
        return build_results([photograph], mask, ["vessels"], {"area": float(mask.sum())}, overlay)

    def _classify_section(self, section: Dataset) -> int:
        small = Image.fromarray(section.pixel_array).resize((250, 250), Image.Resampling.LANCZOS)
        counts = count_words(np.asarray(small), self._weights.vocabularies[0]).astype(np.float32)
        histogram = (counts / np.linalg.norm(counts, axis=1, keepdims=True)).mean(axis=0)
        return int(self._weights.paper_classifier(histogram).argmax())
