"""The latest truth wins: copies, corrections, rejections and damaged files, on both databases."""

import pytest

from breastcad_node.jobs import actions, conflicts, outbox, queries, queue
from breastcad_node.jobs.actions import ActionError, SupersededError
from breastcad_node.jobs.conflicts import list_job_instances
from breastcad_node.jobs.queries import JobFilter
from tests.support.dicom_studies import make_rejection_note
from tests.support.listener import list_stored_paths
from tests.support.scanner import (
    PATIENT_ID,
    create_ct_scan,
    create_dose_report,
    create_exam,
    create_mark,
    modify_header,
    modify_pixels,
    transcode_image,
)
from tests.support.stub_analyzer import SUMMARY, describe_content

OTHER_PATIENT = {"PatientID": "SIM-0002", "PatientName": "OTHER^0002"}


@pytest.fixture
def images():
    return create_exam()


def assert_reports(report, inputs, *, replaces=()):
    assert report.ContentLabel == "ANALYSIS"
    assert sorted(report.TextValue.split()) == sorted(map(describe_content, inputs))
    assert report.DerivationDescription.split() == [old.SOPInstanceUID for old in replaces]


def correct_patient(datasets, *, new_uid=False):
    return [modify_header(dataset, new_uid=new_uid, **OTHER_PATIENT) for dataset in datasets]


def create_stray_image(images):
    return correct_patient(create_exam(["LCC"], study_uid=images[0].StudyInstanceUID))[0]


def stop_pacs(node):
    node.pacs.get_status = lambda _: 0xA700


def start_pacs(node):
    node.pacs.get_status = lambda _: 0


def test_a_job_carries_the_summary_and_version_of_its_report(node, images):
    [first] = node.process(images[:3])
    [second] = node.process(images[3:])
    assert (first.SeriesDescription, second.SeriesDescription) == ("v1", "v2")
    old, new = node.list_jobs()
    assert (old.version, old.superseded_by, new.version, new.superseded_by) == (1, new.id, 2, None)
    assert {name: getattr(new, name) for name in SUMMARY} == SUMMARY
    assert new.partial is False


class TestRejectionNotes:
    @pytest.mark.parametrize("code", ["113001", "113037", "113038", "113039"])
    def test_a_note_after_a_result_gives_one_that_replaces_it(self, node, images, code):
        first = node.process(images)
        [second] = node.process([make_rejection_note(images[0], title=code)])
        assert_reports(second, images[1:], replaces=first)
        skipped = {each.sop_instance_uid: each.reason for each in node.list_jobs()[-1].left_out}
        assert "rejected" in skipped[images[0].SOPInstanceUID]

    @pytest.mark.parametrize("is_note_first", [False, True])
    def test_a_rejected_image_is_never_reported(self, node, images, is_note_first):
        stray = create_stray_image(images)
        note = make_rejection_note(stray)
        assert node.process([note] if is_note_first else []) == []
        [report] = node.process([*images, stray, note])
        assert_reports(report, images)
        assert node.process([transcode_image(stray)]) == node.process([modify_pixels(stray)]) == []

    def test_a_note_that_selects_key_images_rejects_nothing(self, node, images):
        node.process(images)
        assert node.process([make_rejection_note(images[0], title="113000")]) == []

    def test_rejecting_every_image_withdraws_the_result(self, node, images):
        [first] = node.process(images)
        [withdrawal] = node.process([make_rejection_note(*images)])
        assert withdrawal.ContentLabel == "FAILURE"
        assert withdrawal.DerivationDescription == first.SOPInstanceUID
        assert node.list_states() == ["done", "skipped"]
        assert node.process([create_dose_report(first.StudyInstanceUID)]) == []
        node.apply_retention()

    def test_rejecting_every_image_before_delivery_sends_nothing(self, node, images):
        node.receive(images)
        node.run_jobs()
        assert node.process([make_rejection_note(*images)]) == []
        assert node.list_states() == ["skipped", "skipped"]

    def test_a_note_after_retention_withdraws_the_result_and_asks_for_a_resend(self, node, images):
        [first] = node.process(images)
        node.apply_retention()
        [withdrawal] = node.process([make_rejection_note(images[0])])
        assert withdrawal.DerivationDescription == first.SOPInstanceUID
        assert "Sending the study again" in node.list_jobs()[-1].reason
        [report] = node.process(images)
        assert_reports(report, images[1:], replaces=[withdrawal])


class TestCorrections:
    @pytest.mark.parametrize("after_retention", [False, True])
    @pytest.mark.parametrize(
        "attributes",
        [{"AccessionNumber": "A2"}, {"WindowCenter": 900, "WindowWidth": 700}, OTHER_PATIENT],
        ids=["accession", "window", "patient"],
    )
    def test_a_corrected_header_replaces_the_result(
        self, node, images, attributes, after_retention
    ):
        first = node.process(images)
        if after_retention:
            node.apply_retention()
        corrected = [modify_header(image, **attributes) for image in images]
        [second] = node.process(corrected)
        assert_reports(second, corrected, replaces=first)
        assert node.process([*map(transcode_image, corrected), second]) == []

    @pytest.mark.parametrize("stage", ["waiting", "reported", "removed"])
    def test_a_patient_corrected_under_new_uids_wins(self, node, images, stage):
        node.receive(images)
        first = [] if stage == "waiting" else node.process([])
        if stage == "removed":
            node.apply_retention()
        corrected = correct_patient(images, new_uid=True)
        [report] = node.process([*map(transcode_image, corrected)])
        assert_reports(report, corrected, replaces=first)
        assert node.process(images) == []

    @pytest.mark.parametrize("is_waiting", [False, True])
    def test_a_side_corrected_under_a_new_uid_wins(self, node, images, is_waiting):
        mislabeled = [modify_header(images[0], new_uid=True, ImageLaterality="R"), *images[1:]]
        node.receive(mislabeled)
        first = [] if is_waiting else node.process([])
        [report] = node.process(images[:1])
        assert_reports(report, images, replaces=first)

    def test_one_picture_sent_as_four_views_is_not_taken_for_a_correction(self, node, images):
        clones = [modify_header(image, PixelData=images[0].PixelData) for image in images]
        for clone in clones:
            node.receive([clone])
        [report] = node.process([])
        assert_reports(report, clones)  # the reader gets all four, and refuses them

    def test_a_ct_series_is_replaced_whole_or_not_at_all(self, node):
        slices = create_ct_scan(range(4))
        first = node.process(slices)
        corrected = [modify_header(each, new_uid=True, AccessionNumber="A2") for each in slices]
        [second] = node.process(corrected)
        assert_reports(second, corrected, replaces=first)

        contrast = [
            modify_header(each, new_uid=True, SeriesInstanceUID="1.2") for each in corrected
        ]
        contrast[1:] = map(modify_pixels, contrast[1:])
        [third] = node.process(contrast)
        assert_reports(third, [*corrected, *contrast], replaces=[second])

    @pytest.mark.parametrize("transcode", [False, True])
    def test_a_resend_without_the_stray_image_wins(self, node, images, transcode):
        study = [*images, create_stray_image(images)]
        assert node.process(study) == node.process(study) == []
        assert node.list_states() == ["failed"]
        for image in images:  # one association for each image
            reports = node.process([transcode_image(image) if transcode else image])
        [report] = reports
        assert_reports(report, images)
        assert node.list_jobs()[-1].patient_id == PATIENT_ID

    def test_a_stray_image_never_displaces_the_study(self, node, images):
        node.process(images)
        stray = create_stray_image(images)
        assert node.process([stray]) == node.process([stray]) == []
        assert node.list_states() == ["done", "failed"]

    @pytest.mark.parametrize("is_waiting", [False, True])
    def test_a_merge_wins_without_the_dose_report(self, node, images, is_waiting):
        node.receive([*images, create_dose_report(images[0].StudyInstanceUID)])
        first = [] if is_waiting else node.process([])
        [report] = node.process(corrected := correct_patient(images))
        assert_reports(report, corrected, replaces=first)

    def test_a_correction_that_arrives_in_parts_names_the_last_report(self, node, images):
        first = node.process(images)
        corrected = correct_patient(images)
        assert node.process(corrected[:2]) == []
        [report] = node.process(corrected[2:])
        assert_reports(report, corrected, replaces=first)

    def test_a_correction_passes_the_age_limit(self, create_node, images):
        node = create_node(schedule={"skip_after_days": 30})
        first = node.process(images)
        corrected = [
            modify_header(image, StudyDate="20010101") for image in correct_patient(images)
        ]
        [report] = node.process(corrected)
        assert_reports(report, corrected, replaces=first)

    def test_each_job_shows_the_patient_that_it_reported(self, node, images):
        node.receive(images)
        node.process(correct_patient(images))
        node.process(images)
        assert [job.patient_id for job in node.list_jobs()] == ["SIM-0002", PATIENT_ID]
        [found] = queries.list_jobs(node.database, JobFilter(search="other"))
        assert (found.id, found.patient_name) == (node.list_jobs()[0].id, "OTHER^0002")


class TestConflicts:
    def test_an_admin_resolves_two_patients_by_excluding_an_image(self, node, images):
        stray = create_stray_image(images)
        node.process([*images, stray])
        [failed] = node.list_jobs()
        rows = list_job_instances(node.database, failed.id)
        assert [(row.patient_id, row.view) for row in rows[3:]] == [
            (PATIENT_ID, "RMLO"),
            ("SIM-0002", "LCC"),
        ]
        assert {row.conflict for row in rows} == {conflicts.PATIENT_CONFLICT}
        with pytest.raises(ActionError, match=r"instance_ids .* has \[999\]"):
            actions.exclude_instances(node.database, failed.id, [999], actor="ada")

        job_id = actions.exclude_instances(node.database, failed.id, [rows[4].id], actor="ada")
        [report] = node.process([])
        assert_reports(report, images)
        assert list_job_instances(node.database, job_id)[4].exclusion == "left out by ada"
        assert node.process([*images, transcode_image(stray)]) == []

    @pytest.mark.parametrize("is_known", [False, True])
    @pytest.mark.parametrize("remedy", ["resend", "exclude"])
    def test_two_images_under_one_uid_in_one_transfer_fail(self, node, images, is_known, remedy):
        node.process(images if is_known else [])
        other = modify_pixels(images[0])
        [failure] = node.process([*images, other])
        job = node.list_jobs()[-1]
        assert (failure.ContentLabel, job.state) == ("FAILURE", "failed")
        rows = [row for row in list_job_instances(node.database, job.id) if row.conflict]
        assert [row.conflict for row in rows] == [conflicts.UID_CONFLICT] * 2

        if remedy == "exclude":
            actions.exclude_instances(node.database, job.id, [rows[0].id], actor="ada")
        [report] = node.process([other] if remedy == "resend" else [])
        assert_reports(report, [other, *images[1:]], replaces=[failure])


class TestSupersededResults:
    def test_an_undelivered_result_is_held_and_then_never_sent(self, node, images):
        stop_pacs(node)
        node.process(images)
        node.receive(corrected := correct_patient(images))
        start_pacs(node)
        assert node.deliver() == []
        [report] = node.process([])
        assert report.PatientID == corrected[0].PatientID
        old, new = node.list_jobs()
        assert (old.state, old.superseded_by, new.state) == ("skipped", new.id, "done")

        resend = (node.database, old.id, node.settings.destinations)
        with pytest.raises(SupersededError, match=f"superseded by job {new.id}"):
            actions.resend_results(*resend, actor="ada")
        actions.retry_job(*resend, actor="ada")
        assert node.process([]) == []
        actions.resend_results(*resend, actor="ada", confirm_superseded=True)
        assert [result.PatientID for result in node.deliver()] == [PATIENT_ID]

    def test_a_claimed_delivery_stops_being_deliverable(self, node, images):
        node.receive(images)
        node.run_jobs()
        [delivery] = outbox.claim_deliveries(node.database, "pacs")
        assert outbox.is_deliverable(node.database, delivery)
        node.receive(correct_patient(images))
        assert not outbox.is_deliverable(node.database, delivery)

    def test_a_copy_or_a_dose_report_does_not_cost_the_result(self, node, images):
        node.receive(images)
        node.run_jobs()
        node.receive([*map(transcode_image, images)])
        node.run_jobs()
        node.receive([create_dose_report(images[0].StudyInstanceUID)])
        [report] = node.deliver()
        assert_reports(report, images)

    def test_a_result_that_never_left_is_neither_named_nor_counted(self, node, images):
        first = node.process(images[:2])
        node.receive(images[2:3])
        node.run_jobs()
        [report] = node.process(images[3:])
        assert_reports(report, images, replaces=first)
        assert report.SeriesDescription == "v2"


class TestCancellation:
    def test_cancelling_a_late_job_lets_the_running_one_finish(self, node, images):
        node.receive(images[:3])
        node.enqueue_complete()
        queue.claim_job(node.database, worker="worker", bundle="bundle")
        node.receive(images[3:])
        actions.cancel_job(node.database, node.list_jobs()[1].id, actor="ada")
        node.restart()
        [report] = node.process([])
        assert_reports(report, images[:3])
        assert node.list_states() == ["done", "cancelled"]

    def test_cancelling_a_correction_does_not_release_the_wrong_result(self, node, images):
        node.receive(images)
        node.run_jobs()
        node.receive(correct_patient(images))
        actions.cancel_job(node.database, node.list_jobs()[1].id, actor="ada")
        assert node.process([]) == []
        assert node.list_states() == ["cancelled", "cancelled"]

    def test_a_study_stays_cancelled_until_a_new_image_arrives(self, node, images):
        node.receive(images[:3])
        actions.cancel_job(node.database, node.list_jobs()[0].id, actor="ada")
        assert node.process([create_dose_report(images[0].StudyInstanceUID)]) == []
        assert node.process([*map(transcode_image, images[:3])]) == []
        assert node.list_states() == ["cancelled", "skipped"]
        [report] = node.process(images[3:])
        assert_reports(report, images)


DAMAGES = {
    "deleted": lambda path, content: path.unlink(),
    "emptied": lambda path, content: path.write_bytes(b""),
    "zeroed": lambda path, content: path.write_bytes(bytes(len(content))),
    "one bit": lambda path, content: path.write_bytes(content[:-1] + bytes([content[-1] ^ 1])),
}


class TestDamagedFiles:
    @staticmethod
    def damage_file(node, damage):
        path = list_stored_paths(node.spool, node.database)[0]
        DAMAGES[damage](path, path.read_bytes())

    @pytest.mark.parametrize("damage", DAMAGES)
    def test_damage_fails_the_job_until_a_resend(self, node, images, damage):
        node.receive(images)
        self.damage_file(node, damage)
        [failure] = node.process([])
        [job] = node.list_jobs()
        assert (failure.ContentLabel, job.state, job.tries) == ("FAILURE", "failed", 1)
        assert "1 of the study's 4 stored files" in job.reason
        assert "Sending the study again" in job.reason
        [report] = node.process(images)
        assert_reports(report, images, replaces=[failure])

    @pytest.mark.parametrize("damage", ["deleted", "zeroed"])
    def test_a_resend_repairs_a_reported_study_without_a_new_result(self, node, images, damage):
        first = node.process(images)
        self.damage_file(node, damage)
        assert node.process(images) == []
        assert len(list(node.spool.root.glob("studies/*/*.dcm"))) == 4
        [report] = node.process([mark := create_mark(images[0])])
        assert_reports(report, [*images, mark], replaces=first)

    def test_a_failure_does_not_replace_a_report_that_still_holds(self, node, images):
        node.process(images)
        self.damage_file(node, "deleted")
        assert node.process([create_dose_report(images[0].StudyInstanceUID)]) == []
        assert node.process(images) == []
        assert node.list_states() == ["done", "failed", "skipped"]
        node.apply_retention()


class TestAfterRetention:
    def test_copies_start_nothing_until_a_retry(self, node, images):
        first = node.process(images)
        node.apply_retention()
        assert node.process([create_dose_report(images[0].StudyInstanceUID)]) == []
        assert node.process([*map(transcode_image, images)]) == []
        node.apply_retention()
        assert node.process(images) == []
        job = node.list_jobs()[-1]
        assert (job.state, job.patient_id) == ("skipped", PATIENT_ID)
        actions.retry_job(node.database, job.id, node.settings.destinations, actor="ada")
        [report] = node.process([])
        assert_reports(report, images, replaces=first)

    def test_a_mark_waits_for_its_images(self, node, images):
        first = node.process(images)
        node.apply_retention()
        mark = create_mark(images[0])
        assert node.process([mark]) == []
        [report] = node.process(images)
        assert_reports(report, [*images, mark], replaces=first)

    def test_a_result_for_part_of_a_study_replaces_nothing(self, node, images):
        first = node.process(images[:3])
        node.apply_retention()
        [addition] = node.process(images[3:])
        assert_reports(addition, images[3:])
        [report] = node.process(images)
        assert_reports(report, images, replaces=[*first, addition])


def test_a_partial_ct_result_waits_for_the_rest_of_the_series(create_node):
    node, slices = create_node(listener={}), create_ct_scan(range(40))
    node.receive([*slices[:30], modify_header(slices[30], StudyDescription="damaged")])
    node.advance_clock(30)
    node.run_jobs()
    [job] = node.list_jobs()
    assert (job.state, job.partial) == ("delivering", True)
    node.advance_clock(260)
    assert node.deliver(skip_delays=False) == []
    node.advance_clock(10)
    assert len(node.deliver(skip_delays=False)) == 1
