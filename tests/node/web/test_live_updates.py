"""The dashboard in Chromium, over a job table that the test changes while the page is open."""

import pytest
from playwright.sync_api import expect

from breastcad_node.admin import accounts
from breastcad_node.admin.monitoring.outcomes import KnownOutcome
from breastcad_node.admin.roles import UserRole
from breastcad_node.reporting.outcome import Status
from tests.support.admin_table import SQLITE_ONLY
from tests.support.browser import (
    NARROW_VIEWPORT,
    assert_fits_viewport,
    click_button,
    find_row,
    log_in,
    press_enter_on,
)
from tests.support.exam_stream import ExamStream
from tests.support.web_client import INSTALLER, NAME, PASSWORD, open_web_client

pytestmark = SQLITE_ONLY


@pytest.fixture
def base_url(job_table):
    accounts.add_user(job_table.database, NAME, PASSWORD, actor=INSTALLER)
    job_table.record_heartbeat()
    with open_web_client(job_table.settings, job_table.database) as client:
        yield str(client.base_url)


def add_visible_study(page, job_table, patient_id):
    job_table.add_study(patient_id)
    expect(find_row(page, patient_id)).to_be_visible()


def add_scored_exam(job_table, patient_id, score, band, side):
    outcome = {"exam_score": score, "exam_band": band, "exam_side": side}
    job_table.finish_analysis(Status.ANALYZED, outcome, patient_id=patient_id)


def expect_patients(page, patient_ids):
    expect(page.locator(".patient-cell small")).to_have_text(patient_ids)


def test_focus_and_selection_stay_with_their_row_while_studies_arrive(page, job_table):
    add_visible_study(page, job_table, "SIM-FIRST")
    find_row(page, "SIM-FIRST").get_by_role("button").focus()
    page.get_by_text("SIM-FIRST").evaluate("node => getSelection().selectAllChildren(node)")
    add_visible_study(page, job_table, "SIM-SECOND")
    assert page.evaluate("getSelection().toString()") == "SIM-FIRST"
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert job_table.list_states() == ["queued", "receiving"]


def test_a_focused_button_never_turns_into_another_action(page, job_table):
    add_visible_study(page, job_table, "SIM-FIRST")
    page.get_by_role("button", name="Analyse now").focus()
    job_table.enqueue_complete(0)
    job_table.commit_outcome(job_table.claim(), Status.FAILED)
    expect(page.get_by_role("button", name="Retry")).not_to_be_focused()


def test_a_click_is_ignored_when_another_row_has_moved_under_the_pointer(page, job_table):
    add_visible_study(page, job_table, "SIM-FIRST")
    page.get_by_role("button", name="Analyse now").hover()
    add_visible_study(page, job_table, "SIM-OTHER")
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("alert")).to_contain_text("that click did nothing")
    assert job_table.list_states() == ["receiving", "receiving"]
    click_button(page, "Analyse now", find_row(page, "SIM-FIRST"))
    assert job_table.list_states() == ["queued", "receiving"]


def test_a_stale_page_says_so_wherever_it_is_scrolled_and_shows_no_color(page, job_table):
    ExamStream(job_table).add_exams(40)
    page.reload()
    page.locator("tbody tr").last.scroll_into_view_if_needed()
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("out of date")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.locator("#status")).to_have_css("filter", "grayscale(1)")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_logging_out_clears_every_other_tab(page, job_table):
    job_table.finish_analysis(patient_id="SIM-PRIVATE")
    tabs = [page.context.new_page() for _ in range(3)]
    for tab, path in zip(tabs, ("/jobs/1", "/jobs/1/delete", "/audit"), strict=True):
        tab.goto(path)
    click_button(page, f"Log out {NAME}")
    for tab in tabs:
        expect(tab.get_by_role("heading", level=1)).to_have_text("Log in")


def test_an_expired_session_is_explained_and_returns_to_its_page(page, job_table):
    page.goto("/?state=failed")
    job_table.advance_clock(8 * 3600)
    expect(page.get_by_role("status")).to_contain_text("Your session has ended")
    log_in(page)
    expect(page.get_by_label("State")).to_have_value("failed")


def test_the_filter_agrees_with_rows_and_export_after_back_and_after_an_action(page, job_table):
    job_table.add_study("SIM-ANN")
    job_table.add_study("SIM-EVE")
    for text in ("ann", "eve"):
        page.get_by_role("searchbox").fill(text)
        click_button(page, "Search")
    page.go_back()
    expect_patients(page, ["SIM-ANN"])
    expect(page.get_by_role("searchbox")).to_have_value("ann")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    [row] = download.value.path().read_text().splitlines()[1:]
    assert "SIM-ANN" in row
    page.clock.install()
    click_button(page, "Analyse now")
    expect(page.get_by_role("status")).to_have_text("Job 1 was put first in the queue.")
    expect_patients(page, ["SIM-ANN"])
    page.clock.fast_forward("00:11")
    expect(page.get_by_role("status")).to_have_count(0)


def test_the_worklist_sorts_by_mouse_and_keyboard_while_studies_arrive(page, job_table):
    add_scored_exam(job_table, "SIM-HIGH", 0.9, "elevated", "R")
    add_scored_exam(job_table, "SIM-LOW", 0.1, "low", "L")
    page.get_by_role("link", name="Score", exact=True).click()
    expect_patients(page, ["SIM-HIGH", "SIM-LOW"])
    add_scored_exam(job_table, "SIM-MIDDLE", 0.5, "intermediate", "L")
    expect_patients(page, ["SIM-HIGH", "SIM-MIDDLE", "SIM-LOW"])
    press_enter_on(page, page.get_by_role("link", name="Score", exact=True))
    expect_patients(page, ["SIM-LOW", "SIM-MIDDLE", "SIM-HIGH"])
    page.get_by_label("Side").select_option("L")
    click_button(page, "Search")
    expect_patients(page, ["SIM-LOW", "SIM-MIDDLE"])

    page.set_viewport_size(NARROW_VIEWPORT)
    page.get_by_label("Order").select_option(label="descending")
    press_enter_on(page, page.get_by_role("button", name="Search"))
    expect_patients(page, ["SIM-MIDDLE", "SIM-LOW"])


def test_every_page_fits_a_narrow_window_which_keeps_its_scroll_position(page, job_table):
    ExamStream(job_table).add_exams(20, patient_name="LONGNAME" * 8, scanner="Scanner " * 8)
    job_id = job_table.finish_analysis()
    page.set_viewport_size(NARROW_VIEWPORT)
    for path in (f"/jobs/{job_id}", f"/jobs/{job_id}/delete", "/audit", "/monitoring", "/"):
        page.goto(path)
        assert_fits_viewport(page)
    row = page.locator("#job-10")
    row.scroll_into_view_if_needed()
    add_visible_study(page, job_table, "SIM-NEW")
    expect(row.get_by_role("button")).to_be_in_viewport()


def test_a_superseded_result_is_resent_only_after_confirmation(page, job_table):
    for _ in range(2):
        job_table.commit_outcome(job_table.start_job())
        job_table.deliver()
    page.goto("/jobs/1")
    click_button(page, "Resend")
    expect(page.get_by_role("heading", level=1)).to_have_text("Send a superseded result?")
    assert job_table.deliver() == []
    press_enter_on(page, page.get_by_role("button", name="Send it anyway"))
    assert {delivery.job_id for delivery in job_table.deliver()} == {1}


def test_a_viewer_is_offered_no_action(page, job_table):
    job_table.finish_analysis()
    accounts.set_role(job_table.database, NAME, UserRole.VIEWER, actor=INSTALLER)
    page.reload()
    expect(page.get_by_role("button")).to_have_text([f"Log out {NAME}", "Search"])
    page.goto("/audit")
    expect(page.locator("main")).to_contain_text("needs the role admin, not viewer")


def test_a_changed_scanner_is_flagged_charted_and_accepted(page, job_table):
    stream = ExamStream(job_table)
    stream.add_exams(400, interval_seconds=30)
    stream.add_exams(200, interval_seconds=30, shift=1, software_version="2.0")
    stream.add_challenger_result(500, None, None, outcome="failed")
    job_table.create_service().import_outcomes(
        [KnownOutcome(line=2, patient_id="SIM-500", study="", is_malignant=True)]
    )
    expect(page.get_by_text("The last 200 exams of Room 1 differ")).to_be_visible()
    page.get_by_role("link", name="See monitoring").last.click()
    expect(page.locator("#chart-marks_per_exam")).to_contain_text("beyond its limit")
    expect(page.locator("#accuracy tbody tr")).to_have_count(3)
    expect(page.locator("#disagreement-500")).to_contain_text("no score malignant")
    page.set_viewport_size(NARROW_VIEWPORT)
    assert_fits_viewport(page)
    page.get_by_label("Group").select_option("software_version")
    click_button(page, "Show")
    expect(page.locator("#totals tbody tr")).to_contain_text(["1.0", "2.0", "first four weeks"])
    press_enter_on(page, page.get_by_role("button", name="Accept as the new baseline"))
    expect(page.get_by_text("beyond its limit")).to_have_count(0)
    expect(page.get_by_text("has software version 2.0")).to_be_visible()
