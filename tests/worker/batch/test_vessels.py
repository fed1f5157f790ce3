from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from models.bundle import ModelBundle
from models.vessels.simulator import simulate_photograph
from tests.support.requirements import require_module
from worker.datasets.vessels import load_annotated_photographs


@pytest.fixture(scope="module")
def photographs():
    return [simulate_photograph(seed, (384, 512)) for seed in range(3)]


@pytest.fixture
def manifest(dermnode, photographs):
    for number, simulated in enumerate(photographs):
        Image.fromarray(simulated.rgb).save(f"{number}.bmp")
        Image.fromarray(simulated.mask).save(f"mask{number}.png")
    Path("m.csv").write_text(
        "image,mask,subject\n0.bmp,mask0.png,ann\n1.bmp,mask1.png,bob\n2.bmp,mask2.png,cy\n"
    )
    return Path("m.csv")


def test_evaluate_vessels_simulated_manifest_counts_as_simulated(dermnode):
    dermnode("simulate", "dermoscopy", "--out", "sim")
    evaluation = dermnode("evaluate", "vessels", "sim/manifest.csv", "--json").json
    assert (evaluation["images"], evaluation["samples"]) == ("simulated", 1)
    assert evaluation["figures"]["dice"] > 0.5


def test_evaluate_vessels_save_as_copies_weights_with_new_metrics(dermnode, manifest):
    metrics = dermnode("evaluate", "vessels", manifest, "--save-as", "new", "--json").json[
        "figures"
    ]
    copy, shipped = ModelBundle.load(Path("new")), ModelBundle.load_shipped("vessels")
    assert (copy.weights, copy.card.evaluation.figures) == (shipped.weights, metrics)
    assert "already exists" in dermnode("evaluate", "vessels", manifest, "--save-as", "new").err


def test_train_vessels_then_evaluate_excludes_training_subjects(dermnode, manifest):
    require_module("torch")
    options = (
        "--steps",
        2,
        "--batch-size",
        2,
        "--from",
        ModelBundle.load_shipped("vessels").card.name,
    )
    card = dermnode("train", "vessels", manifest, "--out", "my-model", "--json", *options).json
    assert card["name"] == "my-model"
    assert card["training"]["subjects"] + card["evaluation"]["subjects"] == 3
    assert {path.name for path in Path("my-model").iterdir()} == {"card.json", "weights.onnx"}
    evaluation = dermnode("evaluate", "vessels", manifest, "--model", "my-model", "--json").json
    assert evaluation["figures"] == pytest.approx(card["evaluation"]["figures"], abs=0.01)
    assert evaluation["samples"] == card["evaluation"]["samples"]


@pytest.mark.parametrize(
    "encode_mask",
    [
        lambda mask: mask.astype(np.uint8),
        lambda mask: mask.astype(np.uint16) * 65535,
        lambda mask: mask[..., None] * np.uint8([255, 0, 0]),
        lambda mask: mask[..., None] * np.uint8([0, 0, 0, 255]),
    ],
)
def test_load_annotated_photographs_any_mask_encoding_gives_same_mask(
    manifest, photographs, encode_mask
):
    Image.fromarray(encode_mask(photographs[0].mask)).save("mask0.png")
    assert (load_annotated_photographs(manifest).examples[0].mask == photographs[0].mask).all()


def test_evaluate_vessels_invalid_rows_names_each(dermnode, manifest, photographs):
    Image.fromarray(~photographs[0].mask).save("mask0.png")
    Image.new("1", (100, 100)).save("mask1.png")
    Path("mask2.png").write_text("truncated")
    errors = dermnode("evaluate", "vessels", manifest).err
    assert "line 2: mask covers most of the image" in errors
    assert "line 3: the mask is 100x100" in errors
    assert "line 4: mask is damaged" in errors


def test_evaluate_vessels_patterns_save_as_adds_metrics_to_the_card(dermnode, manifest):
    Image.new("RGB", (512, 384), "tan").save("blank.bmp")
    row = dermnode("analyze", "0.bmp", "--out", "out", "--cores", 1, "--json").json[0]
    label = "none" if row["vessel_pattern"] == "uncertain" else row["vessel_pattern"]
    manifest.write_text(f"image,Pattern,subject\n0.bmp,{label},ann\nblank.bmp,None,bob\n")
    run = dermnode("evaluate", "vessels", manifest, "--patterns", "--save-as", "first")
    assert "Excluded 1 photograph:" in run.out + run.err
    shipped = ModelBundle.load_shipped("vessels").card.evaluation
    first = ModelBundle.load(Path("first")).card.evaluation
    assert first.figures.items() > shipped.figures.items()
    assert first.figures["pattern_agreement"] == (label == row["vessel_pattern"])

    other_label = "dotted" if label != "dotted" else "none"
    manifest.write_text(f"image,pattern,subject\n0.bmp,{other_label},ann\n")
    options = ("--patterns", "--model", "first", "--save-as", "second")
    dermnode("evaluate", "vessels", manifest, *options)
    second = ModelBundle.load(Path("second")).card.evaluation
    assert (second.description, second.figures["pattern_agreement"]) == (first.description, 0)
    assert f"pattern_recall_{label}" not in second.figures


def test_evaluate_vessels_patterns_invalid_labels_names_each(dermnode, manifest):
    manifest.write_text("image,pattern,subject\n0.bmp,wavy,ann\n1.bmp,,bob\n")
    errors = dermnode("evaluate", "vessels", manifest, "--patterns").err
    assert "line 2: pattern is 'wavy'" in errors
    assert "line 3: pattern is ''" in errors
