"""The console and `dermnode label` in a real browser, by keyboard."""

import io

import numpy as np
import pytest
from PIL import Image
from sqlalchemy import delete

from db.annotations import get_annotations
from db.authentication import Login
from db.tables import Job
from models.strata.findings import StrataAnnotation
from tests.support.console_client import (
    HELD_JOB,
    MARKUP_HELD_JOB,
    PASSWORD,
    PHOTOGRAPH_JOB,
    SECTION_COUNT,
    STACK_JOB,
    run_label_command,
    write_stack_directories,
)
from tests.support.requirements import require_executable, require_module
from worker.datasets.manifests.strata import read_strata_manifest

# What a screen reader could not name, and whether the page is wider than the window.
FIND_PAGE_DEFECTS = """() => [
  ...[...document.querySelectorAll("a, button, input:not([type=hidden]), select, img:not([alt])")]
    .filter(element => !(element.textContent.trim() && !element.options) && !element.labels?.length)
    .map(element => element.outerHTML),
  ...document.documentElement.scrollWidth > innerWidth ? ["too wide"] : [],
  ...document.querySelector("u, #x") ? ["markup from a header"] : [],
]"""


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture(scope="module")
def browser():
    executable = require_executable("chromium")
    options = ["--disable-gpu", "--disable-background-networking", "--no-proxy-server"]
    options.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with require_module("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=options)


@pytest.fixture
def tab(browser):
    """Any script error, breach of policy or request to another host fails the test."""
    page, errors = browser.new_page(viewport={"width": 1360, "height": 900}), []
    page.set_default_timeout(90_000)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url))
    yield page
    page.close()
    assert not errors


@pytest.fixture
def page(tab, origin):
    tab.goto(origin)
    tab.wait_for_selector("input[name=name]:focus")
    press_keys(tab, "a d a Tab")
    tab.keyboard.insert_text(PASSWORD)
    press_keys(tab, "Enter")
    tab.wait_for_selector("h1:text('Overview')")
    return tab


def press_keys(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def wait_for_section(page, number):
    page.wait_for_selector(f".viewport img[alt='Section {number}']")


def wait_for_stack(page, title):
    page.wait_for_selector(f"h1:text('{title}')")
    wait_for_section(page, 1)


def capture_viewport(page):
    return np.array(Image.open(io.BytesIO(page.locator(".viewport").screenshot())).convert("RGB"))


def test_pages_wide_and_narrow_are_labelled_and_fit(page, origin):
    card = page.locator("a[href^='/models/']").first.get_attribute("href")
    jobs = (f"/jobs/{number}" for number in range(1, 6))
    for url in ("/", "/jobs", *jobs, "/marking", "/marking/next", "/models", card, "/audit"):
        assert page.goto(origin + url).ok
        for width in (1360, 400):
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate(FIND_PAGE_DEFECTS) == [], (url, width)


def test_job_page_keyboard_and_pointer_scroll_stack(page, origin):
    page.goto(f"{origin}/jobs")
    page.wait_for_selector("input[name=text]:focus")
    page.keyboard.type("phantom\n")
    page.wait_for_url("**/jobs?search=*")
    page.wait_for_selector("tbody a:focus")
    press_keys(page, "Enter")
    page.wait_for_url(f"**/jobs/{STACK_JOB}")
    wait_for_section(page, 1)
    first = capture_viewport(page)
    press_keys(page, "PageDown ArrowDown ArrowDown ArrowUp")
    wait_for_section(page, 7)
    assert (
        page.inner_text(".readout") == page.text_content(".depth-profile .section >> nth=6").strip()
    )
    assert not np.array_equal(capture_viewport(page), first)
    press_keys(page, "End")
    wait_for_section(page, 24)
    assert "Papillary dermis" in page.inner_text(".readout")
    page.locator(".depth-profile .hit-area").nth(11).click()
    wait_for_section(page, 12)
    page.hover(".viewport")
    page.mouse.wheel(0, 100)
    wait_for_section(page, 13)


def test_overlay_space_key_toggles_segment(page, origin):
    def count_overlay_pixels():
        """Return the counts of green (vessel) and cyan (lesion outline) pixels."""
        red, green, blue = np.moveaxis(capture_viewport(page).astype(int)[..., :3], -1, 0)
        is_overlay = green > red + 50
        return (is_overlay & (green > blue)).sum(), (is_overlay & (green <= blue)).sum()

    page.goto(f"{origin}/jobs/{PHOTOGRAPH_JOB}")
    page.wait_for_selector(".overlay-switch:focus")
    assert min(count_overlay_pixels()) > 100
    press_keys(page, "Space")
    vessel_count, lesion_count = count_overlay_pixels()
    assert vessel_count == 0
    assert lesion_count > 100
    page.get_by_label("Lesion", exact=True).uncheck()
    assert count_overlay_pixels() == (0, 0)


def test_overlay_stack_follows_current_section(page, origin):
    page.goto(f"{origin}/jobs/{STACK_JOB}")
    wait_for_section(page, 1)
    assert page.locator(".overlay-layer img").count() == 0
    press_keys(page, "End")
    wait_for_section(page, SECTION_COUNT)
    without_overlay = capture_viewport(page)
    with page.expect_response(f"**/segments/4/{SECTION_COUNT - 1}.png"):
        page.get_by_label("Papillary dermis").check()
    page.locator(".overlay-layer img").evaluate("image => image.decode()")
    assert not np.array_equal(capture_viewport(page), without_overlay)


def test_overview_stopped_destination_is_reported_after_load(page):
    page.wait_for_selector("#alerts h2:text('PACS is unreachable')")
    assert "Unreachable" in page.inner_text("#destinations")


def test_job_page_enter_key_downloads_and_resends(page, origin):
    page.goto(f"{origin}/jobs/{PHOTOGRAPH_JOB}")
    with page.expect_download() as download:
        page.get_by_role("link", name="SR", exact=True).press("Enter")
    assert download.value.path().read_bytes()[128:132] == b"DICM"
    page.get_by_role("button", name="Resend").press("Enter")
    assert "will be sent to PACS" in page.inner_text("[role=status]")


def test_annotation_page_keys_set_boundaries(node, page, origin):
    page.goto(f"{origin}/marking/next")
    wait_for_stack(page, f"Job {MARKUP_HELD_JOB}")
    press_keys(page, "ArrowDown Space ArrowDown ArrowDown Space PageDown Space Enter")
    assert page.is_disabled("button:text('Save and next')")
    press_keys(page, "ArrowDown Space Backspace n Enter")
    wait_for_stack(page, f"Job {HELD_JOB}")
    press_keys(page, "b b PageDown 3 PageDown 4 Enter")
    wait_for_stack(page, f"Job {STACK_JOB}")
    press_keys(page, "u")
    page.wait_for_selector("h1:text('Annotation')")

    with node.database.read() as session:
        inputs = (session.get(Job, n).input_id for n in (MARKUP_HELD_JOB, HELD_JOB, STACK_JOB))
        first, second, third = (get_annotations(session, input_id)[1] for input_id in inputs)
    assert StrataAnnotation(**first.sections) == StrataAnnotation(4, 9, None, surface=2)
    assert StrataAnnotation(**second.sections) == StrataAnnotation(1, 6, 11, surface=None)
    assert third.unusable


def test_label_page_displayed_section_is_saved(tab, tmp_path):
    manifest = write_stack_directories(tmp_path, "first", "second")
    with run_label_command(manifest) as (process, _, link):
        tab.goto(link)
        wait_for_stack(tab, "Stack 1 of 2")
        press_keys(tab, "s")
        wait_for_stack(tab, "Stack 2 of 2")
        press_keys(
            tab, "b PageDown PageDown 2 ArrowUp 3"
        )  # out of order, which clears the earlier one
        wait_for_section(tab, 10)
        displayed = capture_viewport(tab)
        assert displayed[displayed.shape[0] // 2, displayed.shape[1] // 2] == pytest.approx(
            [100] * 3, abs=2
        )
        assert "out of order" in tab.inner_text("#hint")
        press_keys(tab, "PageUp Space n Enter")
        tab.get_by_role("button", name="Finish").press("Enter")
        tab.wait_for_selector("h1:text('Your annotations are saved')")
        assert process.wait(60) == 0
    assert [row.annotation for row in read_strata_manifest(manifest)] == [
        None,
        StrataAnnotation(5, 10, None),
    ]


def test_annotation_page_conflict_expiry_and_unusable_keep_boundaries(node, page, origin, viewer):
    url = f"/marking/{HELD_JOB}/1"
    page.goto(origin + url)
    wait_for_stack(page, f"Job {HELD_JOB}")
    viewer.annotate(url, StrataAnnotation(4, 9, None, surface=2))
    with node.database.write() as transaction:
        transaction.execute(delete(Login))
    press_keys(page, "b b PageDown 3 PageDown 4 Enter")

    page.wait_for_selector("[role=alert]:has-text('Your session has expired')")
    page.get_by_label("Name").fill("ada")
    page.get_by_label("Password").fill(PASSWORD)
    press_keys(page, "Enter")
    page.get_by_role("button", name="Submit as ada").click()

    page.wait_for_selector("[role=alert]:has-text('Saved by vic')")
    wait_for_section(page, 1)
    page.set_viewport_size({"width": 400, "height": 900})
    assert page.evaluate(FIND_PAGE_DEFECTS) == []
    press_keys(page, "Enter")
    wait_for_stack(page, f"Job {STACK_JOB}")

    page.goto(origin + url)
    wait_for_stack(page, f"Job {HELD_JOB}")
    press_keys(page, "u")
    wait_for_stack(page, f"Job {STACK_JOB}")
    page.locator("button[name=restore]").click()
    wait_for_stack(page, f"Job {HELD_JOB}")
    with node.database.read() as session:
        annotation = get_annotations(session, session.get(Job, HELD_JOB).input_id)[1]
    assert (StrataAnnotation(**annotation.sections), annotation.unusable) == (
        StrataAnnotation(1, 6, 11),
        False,
    )
