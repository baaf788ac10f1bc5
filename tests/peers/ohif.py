"""The OHIF viewer in headless Chromium, over Orthanc. `.ci/install-viewer` installs them."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from urllib.parse import urlsplit

import numpy as np
from PIL import Image
from playwright.sync_api import Page
from pydicom import dcmread

from tests.peers.chromium import launch_chromium
from tests.peers.orthanc import Orthanc, run_orthanc
from tests.support.environment import ROOT, find_free_port, report_missing_program

DIST = ROOT / ".peers" / "ohif" / "dist"
TIMEOUT_MS = 120_000  # Chromium renders in software.

_CONFIGURATION = (ROOT / "deploy" / "compose" / "viewer" / "app-config.js").read_text()
_TEST_SETTINGS = {"maxNumberOfWebWorkers": 1, "investigationalUseDialog": {"option": "never"}}
# As distributed, both scripts reference public servers.
_REPLACED_SCRIPTS = {
    "/app-config.js": f"{_CONFIGURATION} Object.assign(config, {json.dumps(_TEST_SETTINGS)})",
    "/init-service-worker.js": "",
}
_SOFTWARE_GL = (
    "--use-gl=angle",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--ignore-gpu-blocklist",
)
_CANVAS = "[data-cy=viewport-pane] canvas.cornerstone-canvas"  # Thumbnails have canvases too.
_VIEWPORT = """
    const { cornerstoneViewportService, viewportGridService } = window.services;
    const viewport = cornerstoneViewportService.getCornerstoneViewport(
        viewportGridService.getActiveViewportId());
"""


class _ViewerRequestHandler(SimpleHTTPRequestHandler):
    """OHIF's files, and Orthanc's DICOMweb under the same origin."""

    def __init__(self, orthanc, *connection):
        self.orthanc = orthanc
        super().__init__(*connection, directory=DIST)

    def do_GET(self):
        path = urlsplit(self.path).path
        if path.startswith("/dicom-web/"):
            response = self.orthanc.rest.get(self.path, headers={"Accept": self.headers["Accept"]})
            self._send_response(
                response.status_code, response.headers.get("Content-Type", ""), response.content
            )
        elif path in _REPLACED_SCRIPTS:
            self._send_response(200, "text/javascript", _REPLACED_SCRIPTS[path].encode())
        else:
            self.path = "/index.html" if path == "/viewer" else path
            super().do_GET()

    def log_message(self, *_):
        """Suppress the access log."""

    def _send_response(self, status, content_type, body):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@dataclass(frozen=True)
class Viewer:
    """`hosts` holds every host that the page has sent a request to."""

    orthanc: Orthanc
    page: Page
    origin: str
    hosts: set[str]

    def open_study(self, study_uid):
        self.page.goto(f"{self.origin}/viewer?StudyInstanceUIDs={study_uid}")
        self.page.locator(_CANVAS).wait_for()

    def open_series(self, description):
        thumbnails = self.page.locator("[data-cy^=study-browser-thumbnail]")
        thumbnails.filter(has_text=description).first.dblclick()

    def wait_until(self, condition):
        """The first true value of `condition()`. A first paint may lack marks, so repaint."""
        size = self.page.viewport_size
        for attempt in range(TIMEOUT_MS // 2000):
            if value := condition():
                return value
            self.page.set_viewport_size({**size, "width": size["width"] + attempt % 2})
            self.page.wait_for_timeout(2000)
        raise AssertionError(f"the condition was still false after {TIMEOUT_MS} ms")

    def get_displayed_uid(self):
        """The SOP Instance UID of the image in the viewport, or None before there is one."""
        script = f"""() => {{ {_VIEWPORT}
            return viewport?.getImageData() && viewport.getCurrentImageId();
        }}"""
        image_id = self.page.evaluate(script)
        return image_id and image_id.split("/instances/")[1].split("/")[0]

    def show_image(self, sop_instance_uid):
        script = f"""uid => {{ {_VIEWPORT}
            const ids = viewport.getImageIds();
            return viewport.setImageIdIndex(ids.findIndex(id => id.includes(`/${{uid}}/`)));
        }}"""
        self.page.evaluate(script, sop_instance_uid)

    def go_to_next_mark(self):
        self.page.locator("[data-cy=viewport-action-arrows-right]").click()

    def to_image_points(self, canvas_points):
        """Points on the viewport's canvas as (column, row), the first pixel's center at 0.5."""
        script = f"""points => {{ {_VIEWPORT}
            const {{ imageData }} = viewport.getImageData();
            return points.map(each => [...imageData.worldToIndex(viewport.canvasToWorld(each))]);
        }}"""
        return np.array(self.page.evaluate(script, np.asarray(canvas_points).tolist()))[:, :2] + 0.5

    def draw_annotation(self, tool, points):
        """Drag the mouse through (column, row) points of the image with one of OHIF's tools."""
        script = f"""([toolName, points]) => {{ {_VIEWPORT}
            commandsManager.runCommand('setToolActive', {{ toolName }});
            const {{ imageData }} = viewport.getImageData();
            return points.map(each => viewport.worldToCanvas(imageData.indexToWorld([...each, 0])));
        }}"""
        corner = self.page.locator(_CANVAS).bounding_box()
        canvas_points = self.page.evaluate(script, [tool, (np.asarray(points) - 0.5).tolist()])
        for number, (x, y) in enumerate(canvas_points):
            self.page.mouse.move(corner["x"] + x, corner["y"] + y)
            if number == 0:
                self.page.mouse.down()
        self.page.mouse.up()

    def export_measurements(self):
        """The structured report that OHIF's "Create SR" makes of the current annotations."""
        self.page.wait_for_function("services.measurementService.getMeasurements().length > 0")
        return self._download_dataset(
            """commandsManager.runCommand('storeMeasurements', {
                measurementData: services.measurementService.getMeasurements(),
                dataSource: 'download',
                additionalFindingTypes: ['ArrowAnnotate'],
            }, 'CORNERSTONE_STRUCTURED_REPORT')"""
        )

    def _download_dataset(self, script):
        with self.page.expect_download() as download:
            self.page.evaluate(f"async () => {{ await {script} }}")
        return dcmread(download.value.path())

    def get_outlines(self):
        """The polylines drawn over the image, in its coordinates."""
        polylines = self.page.locator("svg.svg-layer polyline").evaluate_all(
            "lines => lines.map(line => [...line.points].map(({ x, y }) => [x, y]))"
        )
        return [self.to_image_points(points) for points in polylines]

    def get_labels(self):
        return self.page.locator("svg.svg-layer tspan").all_text_contents()

    def get_tinted_points(self):
        """Where the image is drawn in a warm color and not in gray, in its coordinates."""
        data = self.page.locator(_CANVAS).screenshot()
        red, _, blue = np.asarray(Image.open(BytesIO(data)).convert("RGB"), dtype=int).T
        tinted = np.argwhere(red - blue > 40)
        return self.to_image_points(tinted + 0.5) if len(tinted) else tinted


@contextmanager
def run_viewer(directory):
    """Orthanc, OHIF's site on loopback, and a page that can reach nothing else."""
    if not DIST.is_dir():
        report_missing_program("OHIF (see .ci/install-viewer)")
    port = find_free_port()
    with (
        run_orthanc(directory, dicomweb_host=f"127.0.0.1:{port}") as orthanc,
        ThreadingHTTPServer(("127.0.0.1", port), partial(_ViewerRequestHandler, orthanc)) as site,
        launch_chromium(*_SOFTWARE_GL) as browser,
    ):
        threading.Thread(target=site.serve_forever, daemon=True).start()
        try:
            context = browser.new_context(viewport={"width": 1400, "height": 860}, locale="en-US")
            context.set_default_timeout(TIMEOUT_MS)
            context.add_init_script("""localStorage.shownTours = '["basicViewerTour"]'""")
            hosts = set()
            context.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
            yield Viewer(orthanc, context.new_page(), f"http://127.0.0.1:{port}", hosts)
        finally:
            site.shutdown()
