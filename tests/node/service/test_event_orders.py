"""In any order of events, the PACS gets only current reports, and ends with one for the last."""

import random

import pytest
from pydicom import uid

from breastcad_node.jobs import outbox, queue
from breastcad_node.jobs.states import TERMINAL_STATES
from tests.support import scanner
from tests.support.dicom_studies import make_rejection_note
from tests.support.stub_analyzer import describe_content

STUDIES_PER_SEED, EVENTS_PER_STUDY = 3, 24


class StudySimulation:
    """A sender's truth about one study, and the events that change it or disturb the node."""

    def __init__(self, node, generator):
        self.node, self.generator = node, generator
        self.study_uid, self.patient_id = uid.generate_uid(), "SIM-0"
        self.images, self.retired_images = [], []

    def send_image(self):
        [image] = scanner.create_exam(
            [self.generator.choice(scanner.VIEWS)], study_uid=self.study_uid
        )
        image.PatientID = self.patient_id
        self.images.append(image)
        self.node.receive([image])

    def send_copies(self):
        sent = [*self.images, *self.retired_images]
        copies = self.generator.sample(sent, self.generator.randint(0, len(sent)))
        self.node.receive(
            [self.generator.choice([image, scanner.transcode_image(image)]) for image in copies]
        )

    def send_dose_report(self):
        report = scanner.create_dose_report(self.study_uid)
        self.node.receive([scanner.modify_header(report, PatientID=self.patient_id)])

    def correct_pixels(self):
        self._replace_image(scanner.modify_pixels)

    def correct_side(self):
        opposite = {"L": "R", "R": "L"}
        self._replace_image(
            lambda image: scanner.modify_header(
                image, ImageLaterality=opposite[image.ImageLaterality]
            )
        )

    def correct_under_new_uid(self):
        self.retired_images += self._replace_image(
            lambda image: scanner.modify_header(image, new_uid=True, AccessionNumber="A2")
        )
        # The node links the two UIDs by their pixels, so it must see them before these change.
        self.node.run_jobs()

    def merge_patient(self):
        if self.images:
            self.patient_id += "0"
            self.images = [scanner.modify_header(i, PatientID=self.patient_id) for i in self.images]
            self.node.receive(self.images)

    def reject_image(self):
        if self.images:
            self.retired_images.append(self.images.pop(self.generator.randrange(len(self.images))))
            self.node.receive([make_rejection_note(self.retired_images[-1])])

    def run_jobs(self):
        self.node.run_jobs()

    def deliver(self):
        for report in self.node.deliver():
            assert list_reported_content(report) == self.list_expected_content()

    def run_and_deliver(self):
        self.run_jobs()
        self.deliver()

    def deliver_to_full_pacs(self):
        self.node.pacs.get_status = lambda _: 0xA700
        self.node.deliver()
        self.node.pacs.get_status = lambda _: 0

    def kill_and_restart(self):
        self.node.enqueue_complete()
        outbox.claim_deliveries(self.node.database, "pacs")
        queue.claim_job(self.node.database, worker="killed", bundle="bundle")
        self.node.restart()

    def list_expected_content(self):
        return sorted(map(describe_content, self.images))

    def _replace_image(self, correct):
        """Send a correction of a random image, and return a list of the image that it replaces."""
        if not self.images:
            return []
        old = self.images.pop(self.generator.randrange(len(self.images)))
        self.images.append(correct(old))
        self.node.receive(self.images[-1:])
        return [old]


EVENT_WEIGHTS = {
    StudySimulation.send_image: 4,
    StudySimulation.send_copies: 3,
    StudySimulation.send_dose_report: 1,
    StudySimulation.correct_pixels: 1,
    StudySimulation.correct_side: 1,
    StudySimulation.correct_under_new_uid: 1,
    StudySimulation.merge_patient: 1,
    StudySimulation.reject_image: 3,
    StudySimulation.run_jobs: 3,
    StudySimulation.deliver: 2,
    StudySimulation.run_and_deliver: 3,
    StudySimulation.deliver_to_full_pacs: 1,
    StudySimulation.kill_and_restart: 2,
}


def list_reported_content(report):
    """A withdrawal reports no image."""
    return sorted(report.TextValue.split()) if report.ContentLabel == "ANALYSIS" else []


@pytest.mark.parametrize("seed", range(4))
def test_the_pacs_ends_with_one_current_report_of_the_final_inputs(node, seed):
    generator = random.Random(seed)
    for _ in range(STUDIES_PER_SEED):
        study = StudySimulation(node, generator)
        events = generator.choices([*EVENT_WEIGHTS], [*EVENT_WEIGHTS.values()], k=EVENTS_PER_STUDY)
        print(*(event.__name__ for event in events))
        for event in (StudySimulation.send_image, *events, StudySimulation.run_and_deliver):
            event(study)

        reports = [r for r in node.pacs.stored if r.StudyInstanceUID == study.study_uid]
        replaced_uids = {uid for report in reports for uid in report.DerivationDescription.split()}
        current = [report for report in reports if report.SOPInstanceUID not in replaced_uids]
        if study.images or reports:
            assert [*map(list_reported_content, current)] == [study.list_expected_content()]
        versions = [int(report.SeriesDescription[1:]) for report in reports]
        assert versions == sorted(set(versions))
    assert set(node.list_states()) <= set(TERMINAL_STATES) - {"failed"}
    assert outbox.count_pending_deliveries(node.database) == {}
    node.apply_retention()
