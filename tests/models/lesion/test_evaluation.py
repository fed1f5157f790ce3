import numpy as np
import pytest
from PIL import Image

from models.errors import DermnodeError
from models.lesion.dataset import LesionExample, crop_lesion_free_skin, split_validation
from models.lesion.evaluation import OutlineScore, summarise_scores
from models.lesion.manifest import read_examples
from models.lesion.types import LesionStatus


def build_example(subject="a", lesion=np.s_[40:80, 20:60]):
    rgb = np.random.default_rng(0).integers(180, 220, (120, 160, 3), np.uint8)
    mask = np.zeros((120, 160), bool)
    rgb[lesion], mask[lesion] = 100, True
    return LesionExample(rgb, mask, subject)


def test_summarise_scores_mixed_outcomes_counts_withheld_outlines_in_the_means():
    outcomes = [
        (1.0, LesionStatus.OUTLINED),
        (0.6, LesionStatus.CUT_OFF),
        (0.6, LesionStatus.SEVERAL),
        (0.25, LesionStatus.UNSURE),
        (0.0, LesionStatus.OUTLINED),
        (None, LesionStatus.NONE),
        (None, LesionStatus.UNSURE),
    ]
    assert summarise_scores([OutlineScore("a", *outcome, 0.5) for outcome in outcomes]) == {
        "jaccard": 0.49,
        "dice": 0.58,
        "measured_jaccard": 0.5333,
        "poor_outlines": 0.4,
        "poor_outlines_withheld": 0.5,
        "good_outlines_withheld": 0.3333,
        "lesion_free_specificity": 0.5,
    }


def test_from_arrays_large_photograph_is_reduced_with_its_mask():
    rgb, mask = np.zeros((1500, 2048, 3), np.uint8), np.ones((3000, 4096), bool)
    example = LesionExample.from_arrays(rgb, mask, "a")
    assert example.rgb.shape[:2] == example.mask.shape == (750, 1024)


def test_from_arrays_rotated_mask_raises():
    with pytest.raises(DermnodeError, match=r"mask is 120x160.*image of 160x120"):
        LesionExample.from_arrays(build_example().rgb, build_example().mask.T, "a")


def test_split_validation_subjects_stay_on_one_side():
    fitting, validation = split_validation([build_example(str(n // 2)) for n in range(400)])
    assert not {each.subject for each in fitting} & {each.subject for each in validation}
    assert 40 <= len(validation) <= 80


def test_crop_lesion_free_skin_small_lesion_gives_only_skin():
    crop = crop_lesion_free_skin(build_example())
    assert len(crop.rgb) > 80
    assert crop.rgb.min() >= 180


def test_crop_lesion_free_skin_lesion_filling_the_field_gives_none():
    assert crop_lesion_free_skin(build_example(lesion=np.s_[10:-10, 10:-10])) is None


def test_read_examples_returns_only_the_split(tmp_path):
    example = build_example()
    Image.fromarray(example.rgb).save(tmp_path / "image.png")
    Image.fromarray(example.mask).save(tmp_path / "mask.png")
    rows = ["image,mask,subject,split", "image.png,mask.png,a,train", "image.png,mask.png,b,test"]
    (tmp_path / "manifest.csv").write_text("\n".join(rows))
    (loaded,) = read_examples(tmp_path, "train")
    assert loaded.subject == "a"
    assert np.array_equal(loaded.mask, example.mask)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,subject\n", "lacks the column.*mask, split"),
        ("image,mask,subject,split\n", "no row with split 'train'"),
        ("image,mask,subject,split\ngone.png,gone.png,a,train", "gone.png"),
    ],
)
def test_read_examples_bad_manifest_names_the_cause(tmp_path, text, message):
    (tmp_path / "manifest.csv").write_text(text)
    with pytest.raises(DermnodeError, match=message):
        read_examples(tmp_path, "train")
