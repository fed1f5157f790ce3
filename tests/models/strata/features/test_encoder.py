import os
import platform
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from PIL import Image

from models.strata.features.encoder import Encoder
from models.strata.features.vocabulary import learn_vocabulary, sample_patches
from models.strata.resampling import resample_image
from tests.models.strata.phantoms import simulate_phantom
from tests.models.strata.reference import count_words


def get_sections():
    return simulate_phantom(1).stack.sections


@cache
def build_vocabulary(levels, splits):
    rng = np.random.default_rng(0)
    return learn_vocabulary(sample_patches(get_sections(), 20_000, rng), levels, splits, rng)


@pytest.mark.parametrize(("levels", "splits"), [(3, 18), (2, 9), (1, 4), (3, 5), (2, 11)])
def test_count_words_any_tree_equals_reference_except_ties(levels, splits):
    vocabulary, image = build_vocabulary(levels, splits), get_sections()[8][:97, :140]
    counts = Encoder(vocabulary).count_words(image).sum(axis=1)
    expected = count_words(image, vocabulary, np.float64)
    assert counts.sum(axis=1).tolist() == [91 * 134] * 4
    assert np.abs(counts - expected).sum() / 2 / expected.sum() < 0.001


def test_count_words_maximum_contrast_does_not_overflow():
    vocabulary = build_vocabulary(2, 18)
    image = np.random.default_rng(1).choice(np.array([0, 255], np.uint8), (80, 80))
    expected = count_words(image, vocabulary, np.float64)
    assert (
        np.abs(Encoder(vocabulary).count_words(image).sum(axis=1) - expected).sum()
        <= 0.001 * expected.sum()
    )


def test_count_words_quarters_are_in_row_order():
    encoder, image = Encoder(build_vocabulary(2, 9)), get_sections()[8][:46, :66]
    corners = [image[y : y + 26, x : x + 36] for y in (0, 20) for x in (0, 30)]
    expected = np.stack([encoder.count_words(corner).sum(axis=1) for corner in corners], axis=1)
    assert np.array_equal(encoder.count_words(image), expected)


def test_count_words_offset_or_gain_gives_same_counts():
    encoder, image = Encoder(build_vocabulary(2, 9)), get_sections()[8][:60, :60] // 4
    assert np.array_equal(encoder.count_words(image + 150), encoder.count_words(image))
    assert np.abs(encoder.count_words(image * 4) - encoder.count_words(image)).sum() <= 8


_ENCODE = """
import sys, numpy as np
from models.strata.features.encoder import Encoder
from models.strata.features.vocabulary import Vocabulary
arrays = np.load(sys.argv[1])
np.save(sys.argv[2], Encoder(Vocabulary(arrays["w"], arrays["c"])).count_words(arrays["image"]))
"""


@pytest.mark.parametrize("features", ["", "+avx2"])
def test_count_words_other_cpu_features_gives_same_counts(features, tmp_path):
    from llvmlite.binding import get_host_cpu_features

    if features and not (platform.machine() == "x86_64" and get_host_cpu_features()["avx2"]):
        pytest.skip("this processor cannot run AVX2")
    vocabulary, image = build_vocabulary(2, 11), get_sections()[8][:60, :70]
    np.savez(tmp_path / "in.npz", w=vocabulary.whitening, c=vocabulary.centroids, image=image)
    processor = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-c", _ENCODE, tmp_path / "in.npz", tmp_path / "out.npy"]
    subprocess.run(command, env=os.environ | processor, check=True)
    assert np.array_equal(np.load(tmp_path / "out.npy"), Encoder(vocabulary).count_words(image))


def test_learn_vocabulary_whitening_retains_and_equalises_energy():
    patches = sample_patches(get_sections(), 20_000, np.random.default_rng(0))
    whitening = build_vocabulary(1, 4).whitening.astype(float)
    energy = np.linalg.eigvalsh(np.cov(patches.T))[::-1]
    rank = np.linalg.matrix_rank(whitening, tol=1e-4)
    assert energy[: rank - 1].sum() < 0.95 * energy.sum() <= energy[:rank].sum()
    whitened = np.linalg.eigvalsh(np.cov((patches @ whitening).T))[::-1]
    assert whitened[:rank] == pytest.approx((energy / (energy + 0.1))[:rank], abs=0.01)


@pytest.mark.parametrize("shape", [(50, 50), (75, 61), (250, 230)])
def test_resample_any_shape_equals_pillow_lanczos(shape):
    image = get_sections()[8][:200, :200]
    expected = Image.fromarray(image.astype(np.float32)).resize(shape[::-1], Image.LANCZOS)
    assert resample_image(image, shape) == pytest.approx(np.array(expected), abs=0.01)
