"""Actions on the dashboard in a Playwright page."""

from tests.support.web_client import NAME, PASSWORD

TIMEOUT_MS = 60_000
NARROW_VIEWPORT = {"width": 640, "height": 800}


def log_in(page, password=PASSWORD):
    page.get_by_label("User name").fill(NAME)
    page.get_by_label("Password").fill(password)
    click_button(page, "Log in")


def click_button(page, label, within=None):
    with page.expect_navigation():
        (within or page).get_by_role("button", name=label, exact=True).click()


def press_enter_on(page, locator):
    """Reach `locator` with the Tab key alone, and activate it."""
    for _ in range(200):
        page.keyboard.press("Tab")
        if locator.evaluate("element => element === document.activeElement"):
            with page.expect_navigation():
                return page.keyboard.press("Enter")
    raise AssertionError(f"the Tab key does not reach {locator}")


def find_row(page, text):
    return page.locator("tbody tr").filter(has_text=text)


def assert_fits_viewport(page):
    """Check that nothing visible extends past the window, where a card would clip it."""
    script = """elements => elements
        .filter(each => each.checkVisibility() && each.getBoundingClientRect().right > innerWidth)
        .map(each => each.outerHTML.slice(0, 80))"""
    assert page.locator("body *").evaluate_all(script) == []
