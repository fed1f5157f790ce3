"""An HTTP client for the console, and helpers that serve it and parse its pages."""

import io
import re
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import asdict
from html import unescape
from unittest.mock import patch

import httpx
import numpy as np
from PIL import Image

from db.users import UserRole, add_user
from tests.support.node_process import DERMNODE, ROOT
from worker.console.app import serve_console

PASSWORD = "correct horse"
MARKUP_TEXT = """'"><u id=x>{{7*7}}</u><script src=//x></script>"""
STACK_JOB, PHOTOGRAPH_JOB, DECLINED_JOB, HELD_JOB, MARKUP_HELD_JOB = range(1, 6)
"""The jobs of the node in tests/worker/console/conftest.py."""
SECTION_COUNT = 24


def add_users(database):
    """Add the admin "ada" and the viewer "vic", with a low scrypt cost."""
    with patch("db.users._SCRYPT_COST", (16, 8, 1)):
        add_user(database, "ada", PASSWORD, UserRole.ADMIN, "test")
        add_user(database, "vic", PASSWORD, UserRole.VIEWER, "test")


@contextmanager
def serve_console_in_thread(node):
    """Serve the node's console in a thread of this process, and yield its origin."""
    stop, ready = threading.Event(), threading.Event()
    thread = threading.Thread(target=serve_console, args=(node, stop, ready.set))
    thread.start()
    try:
        assert ready.wait(120)
        yield node.settings.console.url.rstrip("/")
    finally:
        stop.set()
        thread.join()


def get_page_text(response):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def search_page(pattern, response):
    match = re.search(pattern, response.text)
    assert match, f"no {pattern} in: {get_page_text(response)}"
    return unescape(match[1])


def get_listed_job_ids(response):
    return [int(number) for number in re.findall(r'href="/jobs/(\d+)"', response.text)]


def decode_response_image(response):
    return np.array(Image.open(io.BytesIO(response.content)))


def get_csrf_token(response):
    return search_page(r'name="ticket" value="([^"]+)"', response)


class ConsoleClient:
    """An HTTP client that follows redirects, and fills in each form's CSRF token."""

    def __init__(self, origin, name=None, verify=False):
        self.http = httpx.Client(
            base_url=origin, follow_redirects=True, trust_env=False, timeout=120, verify=verify
        )
        self.get, self.csrf_token = self.http.get, ""
        if name:
            self.csrf_token = get_csrf_token(self.log_in(name))

    def log_in(self, name, password=PASSWORD, **fields):
        return self.http.post("/login", data={"name": name, "password": password} | fields)

    def post(self, url, **fields):
        return self.http.post(url, data={"ticket": self.csrf_token} | fields)

    def read(self, url):
        response = self.get(url)
        assert response.status_code == 200, get_page_text(response)
        return get_page_text(response)

    def get_version(self, url):
        """Return the `version` field, which a save needs to replace an annotation."""
        return search_page(r'name="version" value="([^"]*)"', self.get(url))

    def submit_form(self, page, action, **fields):
        """Post the hidden inputs of the last form in `page` with this `action`, and `fields`."""
        form = page.text.rpartition(f'action="{action}"')[2].partition("</form>")[0]
        inputs = re.findall(r'type="hidden" name="([^"]*)" value="([^"]*)"', form)
        return self.http.post(action, data={k: unescape(v) for k, v in inputs} | fields)

    def annotate(self, url, boundaries, sections=SECTION_COUNT, **fields):
        values = {
            name: "none" if value is None else value for name, value in asdict(boundaries).items()
        }
        return self.post(url, sections=sections, **values, **fields)


def write_stack_directories(directory, *names):
    """Return their manifest. Each has 12 sections, with 10 times their number as grey level."""
    for name in names:
        (directory / name).mkdir()
        for number in range(1, 13):
            Image.new("L", (64, 64), number * 10).save(directory / name / f"z{number}.png")
    manifest = directory / "stacks.csv"
    manifest.write_text("Stack;Subject;room\n" + "".join(f"{name};{name};B\n" for name in names))
    return manifest


@contextmanager
def run_label_command(manifest):
    """Yield the process of `dermnode label`, its origin and its link."""
    command = [*DERMNODE, "label", manifest, "--no-browser"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = next(line for line in process.stdout if line.startswith("http")).strip()
            yield process, link.partition("/open/")[0], link
        finally:
            process.terminate()
