from pathlib import Path

import pytest
from PIL import Image

from models.bundle import ModelBundle
from models.vessels.simulator import simulate_photograph
from tests.support.requirements import require_module


@pytest.fixture(scope="module")
def photographs():
    return [simulate_photograph(seed, (384, 512)) for seed in range(3)]


@pytest.fixture
def manifest(dermnode, photographs):
    for number, simulated in enumerate(photographs):
        Image.fromarray(simulated.rgb).save(f"{number}.bmp")
        Image.fromarray(simulated.lesion_mask).save(f"mask{number}.png")
    Path("m.csv").write_text(
        "image,mask,subject,split\n"
        "0.bmp,mask0.png,ann,train\n1.bmp,mask1.png,bob,train\n2.bmp,mask2.png,cy,test\n"
    )
    return Path("m.csv")


def test_evaluate_lesion_simulated_manifest_uses_lesion_masks_and_is_no_evidence(dermnode):
    dermnode("simulate", "dermoscopy", "--out", "sim", "--size-px", 512)
    run = dermnode("evaluate", "lesion", "sim/manifest.csv", "--save-as", "new")
    evaluation = ModelBundle.load(Path("new")).card.evaluation
    assert (evaluation.images, evaluation.samples) == ("simulated", 1)
    assert evaluation.figures["jaccard"] > 0.7
    assert "It measures only phantoms" in run.out


def test_train_lesion_then_evaluate_excludes_training_subjects(dermnode, manifest):
    require_module("torch")
    options = ("--steps", 1, "--batch-size", 2, "--device", "cpu", "--json")
    card = dermnode("train", "lesion", manifest, "--out", "my-model", *options).json
    assert (card["kind"], card["name"], card["training"]["subjects"]) == ("lesion", "my-model", 2)
    assert f"Fine-tuned from {ModelBundle.load_shipped('lesion').card.label}." in card["limits"]
    assert card["lacking_evidence"] == "it needs 20 held-out subjects, and has 1"
    assert {path.name for path in Path("my-model").iterdir()} == {"card.json", "weights.onnx"}
    manifest.write_text(manifest.read_text().replace("train", "").replace("test", ""))
    evaluation = dermnode("evaluate", "lesion", manifest, "--model", "my-model", "--json").json
    assert evaluation["samples"] == 1
    assert evaluation["figures"] == pytest.approx(card["evaluation"]["figures"], abs=0.01)


def test_train_lesion_two_initial_weights_refuses(dermnode, manifest):
    options = ("--from", "a", "--from-encoder", manifest)
    assert "not both" in dermnode("train", "lesion", manifest, "--out", "new", *options).err


def test_evaluate_lesion_invalid_rows_names_each(dermnode, manifest, photographs):
    Image.fromarray(~photographs[0].lesion_mask).save("mask0.png")
    Image.new("1", (100, 100)).save("mask1.png")
    text = manifest.read_text().replace("split", "split,region")
    manifest.write_text(text.replace("test", "test,mask2.png"))
    errors = dermnode("evaluate", "lesion", manifest).err
    assert "line 2: mask is white along all edges" in errors
    assert "line 3: the mask is 100x100" in errors
    assert "line 4: region is not supported" in errors
