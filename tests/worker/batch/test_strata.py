"""Simulated skin stands in for a site's exports, which do not say that they are simulated."""

from dataclasses import asdict
from pathlib import Path

import pytest

from models.strata.simulator import simulate_stack
from tests.support.file_factories import make_noise_sections, read_table, write_export
from worker.datasets.manifests.manifest import read_manifest, write_manifest
from worker.datasets.manifests.strata import read_strata_manifest, save_annotation

MANIFEST = Path("exports/manifest.csv")
SPACING_OPTIONS = ("--pixel-um", 2, "--step-um", 5)


def export_simulated_stack(seed):
    simulated = simulate_stack(
        seed, sections=24, size_px=160, pixel_um=2.0, step_um=5.0, start_um=0.0
    )
    write_export(Path(f"exports/s{seed}/VivaStack #1"), simulated.stack.sections)
    return simulated.annotation


@pytest.mark.usefixtures("in_process_pool")
def test_train_strata_from_exports_agrees_with_analyze_and_evaluate(dermnode):
    annotations = [export_simulated_stack(seed) for seed in range(1, 13)]
    dermnode("scan", "exports", *SPACING_OPTIONS)
    assert "dermnode label" in dermnode("train", "strata", MANIFEST, "--out", "my-model").err
    for row, annotation in zip(read_strata_manifest(MANIFEST)[:11], annotations, strict=False):
        save_annotation(MANIFEST, row, annotation)
    for row in read_manifest(MANIFEST).rows[:5]:
        read_manifest(MANIFEST).update_row(row, {"split": "test"})

    card = dermnode(
        "train", "strata", MANIFEST, "--out", "my-model", "--skin", "normal", "--json"
    ).json
    assert (card["training"]["subjects"], card["training"]["skin"]) == (6, "normal")
    assert (card["evaluation"]["subjects"], card["lacking_evidence"]) == (5, None)
    assert Path("my-model/report.html").exists()
    depth_rows = read_table(Path("my-model/depths.csv"))
    assert [row["unseen_as"] for row in depth_rows] == ["held out"] * 5 + ["out of fold"] * 6

    dermnode("analyze", MANIFEST, "--model", "my-model", "--out", "out", "--cores", 1)
    rows = read_table(Path("out/measurements.csv"))
    assert [row["subject"] for row in rows] == [f"s{seed}" for seed in range(1, 13)]
    assert {row["state"] for row in rows[:5]} == {"done"}
    assert [row["trained_on"] for row in rows] == [""] * 5 + ["yes"] * 6 + [""]
    assert [row["dej_depth_um"] for row in rows[:5]] == [
        row["dej_depth_um"] for row in depth_rows[:5]
    ]

    # Without the split, the training stacks are still known, by their pixels.
    MANIFEST.write_text(MANIFEST.read_text().replace(",test", ","))
    evaluation = dermnode("evaluate", "strata", MANIFEST, "--model", "my-model", "--json").json
    assert evaluation["figures"] == pytest.approx(card["evaluation"]["figures"])


def test_evaluate_strata_with_phantom_counts_as_simulated(dermnode):
    rows = [
        {
            "stack": Path(f"exports/s{seed}/VivaStack #1"),
            "subject": seed,
            **asdict(export_simulated_stack(seed)),
        }
        for seed in (1, 2)
    ]
    write_manifest(MANIFEST, [rows[0] | {"simulated": "yes"}, rows[1]])
    run = dermnode("evaluate", "strata", MANIFEST, *SPACING_OPTIONS, "--save-as", "copy")
    assert "2 simulated samples" in run.out
    assert "not been evaluated on real stacks" in run.out
    assert not dermnode(
        "evaluate", "strata", MANIFEST, *SPACING_OPTIONS, "--estimator", "paper"
    ).failed
    assert [row["subject"] for row in read_table(Path("evaluation/depths.csv"))] == ["1", "2"]


def test_train_strata_invalid_rows_names_each_before_training(dermnode):
    for seed, name in enumerate("abcefgh"):
        write_export(Path(name), make_noise_sections(seed, side_px=128))
    write_export(Path("copy"), make_noise_sections(0, side_px=128))
    write_export(Path("narrow"), make_noise_sections(9, side_px=64))
    truncated_file = Path("c/v0000003.bmp")
    truncated_file.write_bytes(truncated_file.read_bytes()[:2000])
    rows = {
        "a,ann,2,3,4,2,train": None,
        "b,bob,2,3,9,2,": "pd_start is 9, but the stack has 4 sections",
        "c,cy,2,3,4,2,": "Section 4 of 4: A file is damaged",
        "copy,di,2,3,4,2,": "the same images as on line 2",
        "e,ed,2,3,4,,": "The images have no pixel size",
        "f,,2,3,4,2,": "subject is empty",
        "g,ANN,2,3,4,2,test": "its subject is in both",
        "h,ivy,2,3,4,2,,5": "it has 4 sections, not 5",
        "narrow,hal,2,3,4,2,": "",
    }
    header = "stack,subject,ve_start,dej_start,pd_start,pixel_um,split,sections"
    Path("m.csv").write_text("\n".join([header, *rows]))
    command = ("train", "strata", "m.csv", "--step-um", 5, "--out", "my-model")
    errors = dermnode(*command).err
    for line, expected_message in enumerate(rows.values(), 2):
        assert (f"line {line}: {expected_message or ''}" in errors) == (
            expected_message is not None
        ), errors
    assert not Path("my-model").exists()

    Path("m.csv").write_text("\n".join([header.replace("pd_start", "dermis"), *rows]))
    assert "has no column pd_start" in dermnode(*command).err
