"""`dermnode label`, on directories of images as a microscope exports them."""

import pytest

from models.strata.findings import StrataAnnotation
from tests.support.console_client import (
    ConsoleClient,
    decode_response_image,
    get_csrf_token,
    get_page_text,
    run_label_command,
    search_page,
    write_stack_directories,
)
from worker.datasets.manifests.strata import read_strata_manifest


def test_label_one_time_link_saves_annotations_to_manifest(tmp_path):
    manifest = write_stack_directories(tmp_path, "first", "<u>second", "third")
    for section in (tmp_path / "third").iterdir():
        section.write_text("damaged")
    with run_label_command(manifest) as (process, origin, link):
        user, anonymous = ConsoleClient(origin), ConsoleClient(origin)
        assert anonymous.get("/open/guess").status_code == 403
        page = user.get(link)
        user.csrf_token = anonymous.csrf_token = get_csrf_token(page)
        section = search_page(r'data-section-url="([^"]+)"', page).format(2)
        assert decode_response_image(user.get(section)).mean() == pytest.approx(30, abs=1)
        for response in (
            *map(anonymous.get, (link, "/", section)),
            anonymous.post("/finish"),
            user.post("/finish", ticket=""),
        ):
            assert response.status_code == 403

        page = user.annotate("/stacks/1", StrataAnnotation(3, 5, None, 2), 12)
        assert read_strata_manifest(manifest)[0].annotation == StrataAnnotation(3, 5, None, 2)
        assert "<u>second" in get_page_text(page)
        assert "cannot be annotated" in get_page_text(
            user.annotate("/stacks/2", StrataAnnotation(None, None, None), 12)
        )
        assert "Every stack is annotated" in get_page_text(
            user.post("/stacks/3", sections=0, unusable=1)
        )
        assert "Your annotations are saved" in get_page_text(user.post("/finish"))
        assert process.wait(60) == 0

    rows = read_strata_manifest(manifest)
    assert [row.annotation for row in rows] == [
        StrataAnnotation(3, 5, None, 2),
        StrataAnnotation(None, None, None),
        None,
    ]
    assert [(row.unusable, row.groups["room"]) for row in rows][1:] == [(False, "B"), (True, "B")]


def test_label_manifest_edited_while_running_keeps_edits(tmp_path):
    manifest = write_stack_directories(tmp_path, "a", "b", "c")
    header = "stack,ve_start,dej_start,pd_start,notes\n"
    manifest.write_text(f"{header}a,,,,\nb,,,,\n")
    with run_label_command(manifest) as (_, origin, link):
        user = ConsoleClient(origin)
        user.csrf_token = get_csrf_token(user.get(link))
        manifest.write_text("stack,surface\na,2\nb,\n")
        assert "surface at section 2" in get_page_text(
            user.annotate("/stacks/1", StrataAnnotation(3, 5, None), 12)
        )
        assert 'name="surface" value="2"' in user.get("/stacks/1").text

        edited = f"{header}c,,,,added\nb,2,3,4,typed\na,6,7,8,moved\n"
        manifest.write_text(edited)
        assert 'name="dej_start" value="3"' in user.get("/stacks/2").text

        page = user.annotate("/stacks/1", StrataAnnotation(3, 5, None), 12)
        assert (page.status_code, manifest.read_text()) == (409, edited)
        assert "Saved starts below 6 7 8" in get_page_text(page)

        manifest.write_text(edited.replace("2,3,4", "x,3,4"))
        page = user.submit_form(page, "/stacks/1")
        assert "line 3: ve_start is 'x'" in get_page_text(page)
        manifest.write_text(edited)
        assert user.submit_form(page, "/stacks/1").is_success

        page = user.submit_form(user.get("/stacks/2"), "/stacks/2", unusable="true")
        assert read_strata_manifest(manifest)[1].unusable
        user.submit_form(page, "/stacks/2", restore="true")

    assert [
        (row.annotation, row.unusable, row.cells.get_text("notes"))
        for row in read_strata_manifest(manifest)
    ] == [
        (None, False, "added"),
        (StrataAnnotation(2, 3, 4), False, "typed"),
        (StrataAnnotation(3, 5, None), False, "moved"),
    ]
