from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.peers.chromium import launch_chromium
from tests.support.admin_table import job_table  # noqa: F401
from tests.support.browser import TIMEOUT_MS, log_in


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, base_url):
    """A logged-in page. No test may raise a dialog or a script error, or contact another host."""
    with browser.new_context(base_url=base_url) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page, errors, hosts = context.new_page(), [], set()
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        page.goto("/")
        log_in(page)
        yield page
    assert (errors, hosts) == ([], {"127.0.0.1"})
