"""The pages follow the registry, and show every type of result."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from db.tables import ClassificationRow, HeightMapRow, Job, RequiredModel
from tests.support.console_client import (
    MARKUP_TEXT,
    PHOTOGRAPH_JOB,
    STACK_JOB,
    decode_response_image,
    get_listed_job_ids,
    get_page_text,
    search_page,
)
from worker.analyses.registry import ANALYSES
from worker.analyses.vessels import VESSELS


@pytest.fixture
def backend():
    return "sqlite"


def test_pages_analysis_without_model_is_listed(viewer, monkeypatch):
    analysis = replace(VESSELS, name="pores", title="Pore count", shipped_directory=None)
    monkeypatch.setitem(ANALYSES, analysis.name, analysis)
    assert "No model Pore count Jobs are held" in viewer.read("/")
    assert "Pore count No model is active" in viewer.read("/models")
    page = viewer.post("/jobs", kind="pores")
    assert '<option value="pores" selected>Pore count<' in page.text
    assert (page.status_code, get_listed_job_ids(page)) == (200, [])


def test_job_page_every_result_type_is_shown(node, viewer):
    depths_um = np.array([[20, 30, 45.5], [np.nan, 20, 20]], "<f4")
    with node.database.write() as transaction:
        job = transaction.get(Job, PHOTOGRAPH_JOB)
        job.required_models.append(RequiredModel(analysis="a", sha256="ab" * 32, label="helper 1"))
        (finding,) = job.findings
        finding.notes, finding.note_codes = ["It is tilted."], ["tilted"]
        finding.classifications += [
            ClassificationRow(key="shape", name="Shape", value=MARKUP_TEXT, reported=True),
            ClassificationRow(key="hue", name="Unreported hue", value="red", reported=False),
        ]
        finding.height_maps = [
            HeightMapRow(key="top", name="Top", rows=2, columns=3, depths_um=depths_um.tobytes())
        ]
    page = viewer.get(f"/jobs/{PHOTOGRAPH_JOB}")
    for expected in (f"Shape {MARKUP_TEXT}", "20 µm 45.5 µm Top", "It is tilted.", "helper 1"):
        assert expected in get_page_text(page)
    assert "Code: tilted" in page.text
    assert "Unreported hue" not in page.text and MARKUP_TEXT not in page.text

    url = search_page(r'src="([^"]+/height-maps/1.png)"', page)
    heat_map = decode_response_image(viewer.get(url))
    assert np.array_equal(heat_map[..., 3] == 0, np.isnan(depths_um))
    assert heat_map[0, 0, 1] > heat_map[0, 1, 1] > heat_map[0, 2, 1]
    assert viewer.get(url.replace("1.png", "2.png")).status_code == 404

    lines = viewer.get(f"/jobs/{PHOTOGRAPH_JOB}/measurements.csv").text.splitlines()
    rows = {row["key"]: row for row in csv.DictReader(lines)}
    assert rows["shape"]["value"].endswith(MARKUP_TEXT) and rows["shape"]["unit"] == ""
    assert "hue" not in rows


def test_job_page_stack_without_section_profile_is_scrollable(node, viewer):
    with node.database.write() as transaction:
        transaction.get(Job, STACK_JOB).findings[0].sections = None
    assert "Section 1 of 24" in viewer.read(f"/jobs/{STACK_JOB}")


def test_overlay_each_segment_has_its_label_and_colour(viewer):
    page = viewer.get(f"/jobs/{STACK_JOB}")
    for number, segment in enumerate(ANALYSES["strata"].results.segments, 1):
        pattern = rf'data-overlay-url="([^"]+/{number}/{{}}.png)".*\n?.*{segment.concept.meaning}<'
        url = search_page(pattern, page)
        image = Image.open(io.BytesIO(viewer.get(url.format(23)).content)).convert("RGBA")
        assert image.getpixel((0, 0))[:3] == pytest.approx(segment.colour, abs=1)
        assert (image.getpixel((0, 0))[3] > 0) == (number == 4)
    assert viewer.get(url.replace("/segments/4/", "/segments/5/").format(0)).status_code == 404
