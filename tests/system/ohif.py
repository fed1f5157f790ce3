"""The OHIF viewer in headless Chromium, reading from an Orthanc. It can reach only loopback."""

import json
import os
import re
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tests.support.orthanc import DIRECT_OPENER
from tests.support.requirements import require_executable, require_module, skip_or_fail

DIST_DIRECTORY = Path(
    os.environ.get("OHIF_DIST", Path(__file__).parents[2] / ".cache" / "ohif" / "dist")
)
TIMEOUT_MS = 180_000

# The configuration that OHIF ships names public servers.
_CONFIGURATION = {
    "routerBasename": "/",
    "extensions": [],
    "modes": [],
    "showStudyList": True,
    "maxNumberOfWebWorkers": 1,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "orthanc",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "orthanc",
            "configuration": {
                "name": "orthanc",
                "qidoRoot": "/dicom-web",
                "wadoRoot": "/dicom-web",
                "imageRendering": "wadors",
                "thumbnailRendering": "wadors",
                "enableStudyLazyLoad": True,
                "omitQuotationForMultipartRequest": True,
            },
        }
    ],
}
_CHROMIUM_FLAGS = [
    "--use-gl=angle",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_EXTERNAL_URL = re.compile(r"^(https?|wss?)://(?!127\.0\.0\.1:)")


class _RequestHandler(SimpleHTTPRequestHandler):
    """OHIF's files, with Orthanc's DICOMweb on the same origin."""

    def __init__(self, orthanc_url, *arguments):
        self.orthanc_url = orthanc_url
        with suppress(ConnectionError):
            super().__init__(*arguments, directory=DIST_DIRECTORY)

    def do_GET(self):
        if self.path.startswith("/dicom-web/"):
            self._proxy_request()
        elif self.path == "/app-config.js":
            script = f"window.config = {json.dumps(_CONFIGURATION)};"
            self._send_body(200, "text/javascript", script.encode())
        else:
            if not Path(self.translate_path(self.path)).is_file():
                self.path = "/index.html"
            super().do_GET()

    def _proxy_request(self):
        accept = {"Accept": self.headers.get("Accept", "*/*")}
        try:
            response = DIRECT_OPENER.open(
                urllib.request.Request(self.orthanc_url + self.path, None, accept)
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            self._send_body(
                response.status, response.headers.get("Content-Type", ""), response.read()
            )

    def _send_body(self, status, content_type, body):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Viewer:
    """Drives OHIF by mouse and keyboard, and reads its viewport."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        self.viewport = self._locate("viewport-pane").first

    def _locate(self, name):
        return self.page.locator(f'[data-cy="{name}"]')

    def open_study(self, study_uid):
        self.page.goto(f"{self.url}/viewer?StudyInstanceUIDs={study_uid}")
        self.wait_until(lambda: "W:" in self.get_text(), "image")

    def open_series(self, description):
        thumbnails = self.page.locator('[data-cy^="study-browser-thumbnail"]')
        thumbnails.filter(has_text=description).first.dblclick()

    def open_segmentation(self, description):
        """Load a segmentation, and return each segment's RGB colour by its name."""
        self.open_series(description)
        self._locate("yes-hydrate-btn").click()
        self._locate("panelSegmentation-btn").click()
        self._locate("data-row-title").first.wait_for()
        self.wait_until(lambda: "SEG" not in self.get_text(), "the segmentation")
        names = self._locate("data-row-title").all_inner_texts()
        styles = (dot.get_attribute("style") for dot in self._locate("data-row-colorhex").all())
        colours = ([int(level) for level in re.findall(r"\d+", style)] for style in styles)
        return dict(zip(names, colours, strict=True))

    def scroll_to(self, number):
        while (current_number := int(re.search(r"\((\d+)/\d+\)", self.get_text())[1])) != number:
            step = 1 if current_number < number else -1
            self.page.keyboard.press("ArrowDown" if step > 0 else "ArrowUp")
            self.wait_until(
                lambda expected=current_number + step: f"({expected}/" in self.get_text(),
                "the next image",
            )

    def select_next_finding(self):
        self._locate("viewport-action-arrows-right").click()

    def reset_view(self):
        self.page.keyboard.press("Space")

    def wait_for_text(self, expected_text):
        """Return the viewport's text once it contains `expected_text`."""

        def get_matching_text():
            # On a busy machine OHIF draws a report's numbers only once the view is reset.
            self.reset_view()
            return expected_text in (text := self.get_text()) and text

        return self.wait_until(get_matching_text, repr(expected_text))

    def wait_until(self, condition, description):
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while not (value := condition()):
            assert time.monotonic() < deadline, f"no {description} among {self.get_text()!r}"
            self.page.wait_for_timeout(200)
        return value

    def capture_image(self, shape):
        """Return an RGB screenshot of the displayed image, resampled to `shape`."""
        self.reset_view()
        box = self.viewport.locator("canvas").first.bounding_box()
        screen = Image.open(BytesIO(self.page.screenshot(clip=box))).convert("RGB")
        return np.asarray(ImageOps.fit(screen, shape[::-1], Image.Resampling.BILINEAR))

    def get_text(self):
        return " ".join(self.viewport.inner_text().split())


@contextmanager
def run_ohif(orthanc):
    if not (DIST_DIRECTORY / "index.html").exists():
        skip_or_fail("OHIF (set OHIF_DIST)")
    playwright, chromium = require_module("playwright.sync_api"), require_executable("chromium")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_RequestHandler, orthanc.url))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        with playwright.sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=chromium, args=_CHROMIUM_FLAGS)
            context = browser.new_context(
                viewport={"width": 1280, "height": 760}, service_workers="block"
            )
            context.route(_EXTERNAL_URL, lambda route: route.abort())
            context.add_init_script("localStorage.shownTours = '[\"basicViewerTour\"]'")
            context.set_default_timeout(TIMEOUT_MS)
            yield Viewer(context.new_page(), f"http://127.0.0.1:{server.server_port}")
    finally:
        server.shutdown()
        server.server_close()
