"""Debian's Chromium, headless, and unable to reach anything but this machine."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.environment import find_program

_CONFINED = (
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextmanager
def launch_chromium(*options):
    program = find_program("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_CONFINED + options) as browser,
    ):
        yield browser
