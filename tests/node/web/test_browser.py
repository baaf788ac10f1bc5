"""The dashboard of a running node, in Chromium."""

import pytest
from playwright.sync_api import expect
from pydicom import dcmread

from breastcad_node.admin import accounts
from breastcad_node.transport.dimse.associations import VERIFICATION
from tests.peers.pacs import Pacs
from tests.support.browser import click_button, find_row, log_in, press_enter_on
from tests.support.environment import wait_until
from tests.support.node_process import NodeProcess
from tests.support.scanner import create_exam, modify_header
from tests.support.stub_analyzer import BUNDLE, SOP_CLASSES
from tests.support.web_client import INSTALLER, NAME, PASSWORD


@pytest.fixture(scope="module")
def pacs():
    pacs = Pacs([VERIFICATION, *SOP_CLASSES.values()]).start()
    yield pacs
    pacs.stop()


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs):
    with NodeProcess(tmp_path_factory.mktemp("node"), [pacs.build_destination()]) as node:
        accounts.add_user(node.database, NAME, PASSWORD, actor=INSTALLER)
        yield node


@pytest.fixture
def base_url(node):
    return str(node.web.base_url)


def send_exam(node, patient_id, name="SIMULATED^0001", behavior=""):
    exam = create_exam(behavior=behavior)
    for image in exam:
        image.PatientID, image.PatientName = patient_id, name
    node.push(exam)
    return exam


def test_logging_out_and_in(page):
    expect(page.locator("#status")).to_contain_text(f"Bundle {BUNDLE}, balanced operating point")
    expect(page.locator("#status .notice")).to_have_count(0)
    click_button(page, f"Log out {NAME}")
    page.goto("/audit")
    log_in(page, "the wrong password")
    expect(page.get_by_role("alert")).to_have_text("The name or the password is wrong.")
    log_in(page)
    expect(page.get_by_role("heading", level=1)).to_have_text("Audit trail")
    expect(find_row(page, "failed login")).to_contain_text(NAME)


def test_studies_appear_without_a_reload_and_can_be_searched_for(page, node):
    page.get_by_role("searchbox").fill("sought sim")
    send_exam(node, "SIM-FIRST", "SIMULATED^Sought")
    send_exam(node, "SIM-SECOND", "SIMULATED^Other")
    expect(find_row(page, "SIM-SECOND")).to_contain_text("done")
    click_button(page, "Search")
    expect(page.locator("tbody tr")).to_contain_text(["SIM-FIRST"])
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("State").select_option("failed")
    click_button(page, "Search")
    expect(page.get_by_text("No job matches")).to_be_visible()


def test_a_failed_job_says_why_and_one_click_retries_it(page, node, pacs):
    exam = send_exam(node, "SIM-FAILING", behavior="crash")
    [failed] = node.wait_until_finished(exam)
    expect(find_row(page, "SIM-FAILING")).to_contain_text(failed["reason"])
    (node.data / "cured").touch()
    click_button(page, "Retry", find_row(page, "SIM-FAILING"))
    expect(page.get_by_role("status")).to_contain_text("was retried as job")
    page.get_by_role("link", name="See job").click()
    expect(page.locator("#heading .badge")).to_have_text("done")
    expect(page.locator(".timeline")).to_contain_text(f"by {NAME}")
    assert [job["state"] for job in node.list_jobs(exam)] == ["failed", "done"]

    with page.expect_download() as download:
        page.get_by_role("link", name="Structured report").click()
    assert download.value.suggested_filename == f"job-{failed['id'] + 1}-structured-report.dcm"
    report_uid = dcmread(download.value.path()).SOPInstanceUID
    click_button(page, "Resend")
    wait_until(lambda: [result.SOPInstanceUID for result in pacs.stored].count(report_uid) == 2)


def test_another_patients_image_is_named_and_can_be_left_out(page, node):
    exam = create_exam()
    stray = modify_header(exam[0], new_uid=True, PatientID="SIM-STRAY", PatientName="OTHER^Eve")
    node.push([*exam, stray])
    [failed] = node.wait_until_finished(exam)
    page.goto(f"/jobs/{failed['id']}")
    expect(find_row(page, "SIM-STRAY")).to_contain_text("more than one patient")
    press_enter_on(page, find_row(page, "SIM-STRAY").get_by_role("link", name="Leave out"))
    expect(page.locator("main")).to_contain_text(stray.SOPInstanceUID)
    click_button(page, "Leave out")
    expect(page.locator("#heading .badge")).to_have_text("done")
    assert node.list_jobs(exam)[-1]["patient_id"] == exam[0].PatientID


def test_markup_in_a_name_stays_text_until_the_study_is_deleted(page, node):
    name = "<img src=x onerror=alert(1)>\"'{{7*7}}"
    node.wait_until_finished(send_exam(node, "<b>SIM-MARKUP</b>", name))
    page.get_by_role("searchbox").fill(name)
    click_button(page, "Search")
    expect(page.get_by_role("searchbox")).to_have_value(name)
    expect(find_row(page, "<b>SIM-MARKUP</b>")).to_be_visible()
    for link in (name, "Delete data…"):
        with page.expect_navigation():
            page.get_by_role("link", name=link).click()
        expect(page.locator("main")).to_contain_text(name)
        expect(page.locator("main img")).to_have_count(0)
    click_button(page, "Delete for good")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Patient removed")


def test_pausing_and_cancelling(page, node):
    click_button(page, "Pause the queue")
    send_exam(node, "SIM-CANCELLED")
    send_exam(node, "SIM-KEPT")
    expect(find_row(page, "SIM-KEPT")).to_contain_text("Waiting, because the queue is paused")
    find_row(page, "SIM-CANCELLED").get_by_role("link").first.click()
    click_button(page, "Cancel")
    page.goto("/")
    click_button(page, "Resume the queue")
    expect(find_row(page, "SIM-KEPT")).to_contain_text("done")
    expect(find_row(page, "SIM-CANCELLED")).to_contain_text("cancelled")


def test_a_stopped_pacs_turns_red_and_an_answered_echo_sends_what_waits(page, node, pacs):
    destination, tile = (
        page.locator("#destination-pacs"),
        page.locator(".tile", has_text="Awaiting"),
    )
    expect(destination.locator(".indicator.good")).to_be_visible()
    pacs.stop()
    click_button(page, "Echo")
    expect(destination).to_contain_text("Echo failed")
    assert node.web.get("/healthz").json()["failing"] == ["destination pacs"]
    send_exam(node, "SIM-STUCK")
    expect(destination).to_contain_text("Next try")
    expect(tile).to_contain_text("1 cannot deliver to pacs")
    click_button(page, "Send now")
    pacs.start()
    press_enter_on(page, page.get_by_role("button", name="Echo"))
    expect(page.get_by_role("status")).to_have_text("The echo to pacs was answered.")
    expect(find_row(page, "SIM-STUCK")).to_contain_text("done")
    expect(destination.locator(".indicator.good")).to_be_visible()
