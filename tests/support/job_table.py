"""Drives the job table directly, with a clock that the test advances."""

import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from breastcad_node.dicom.arrival import Arrival
from breastcad_node.jobs import intake, outbox, queries, queue
from breastcad_node.jobs.commit import commit_outcome
from breastcad_node.jobs.completion import enqueue_complete_studies
from breastcad_node.jobs.outbox import AttemptResult, AttemptStatus
from breastcad_node.jobs.versions import ARRIVAL_JSON
from breastcad_node.reporting.outcome import DEFAULT_FORMATS, ResultObject, Status, StudyOutcome
from breastcad_node.settings import Destination, ScheduleSettings

PACS = Destination(name="pacs", ae_title="PACS", host="127.0.0.1", port=104)
ONE_VIEW = Arrival(modality="MG", image=True, view="LCC")


class JobTable:
    def __init__(self, database):
        self.database, self.now = database, datetime(2030, 1, 1, tzinfo=UTC)
        database.now = lambda: self.now

    def advance_clock(self, seconds):
        self.now += timedelta(seconds=seconds)

    def receive(
        self,
        study="1",
        instance=None,
        *,
        arrival=ONE_VIEW,
        association=None,
        copy=False,
        date="",
        patient_id="SIM-1",
        patient_name="SIMULATED^1",
        accession_number="",
        scanner="",
        software_version="",
    ):
        """Admit an instance and return its job's ID. An unnamed association closes at once."""
        received = intake.ReceivedInstance(
            study=intake.StudyIdentity(
                uid=study,
                patient_id=patient_id,
                patient_name=patient_name,
                accession_number=accession_number,
                study_date=date,
            ),
            sop_instance_uid=instance or uuid.uuid4().hex,
            modality=arrival.modality,
            arrival=ARRIVAL_JSON.dump_json(arrival).decode(),
            sender="SCANNER",
            association=association or uuid.uuid4().hex,
            scanner=scanner,
            software_version=software_version,
        )
        commit_file = None if copy else lambda: Path(uuid.uuid4().hex)
        job_id = intake.admit_instance(self.database, received, commit_file)
        if not association:
            intake.close_transfers(self.database, received.association, complete_job_ids=[job_id])
        return job_id

    def enqueue_complete(self, quiet_seconds=None, **schedule):
        return enqueue_complete_studies(
            self.database, ScheduleSettings(**schedule), quiet_seconds=quiet_seconds
        )

    def claim(self):
        return queue.claim_job(self.database, worker="worker", bundle="bundle")

    def start_job(self, study="1"):
        self.receive(study)
        self.enqueue_complete(0)
        return self.claim()

    def commit_outcome(self, claim, status=Status.ANALYZED, destinations=(PACS,), **fields):
        """Commit an outcome with these further `fields`, and return its result objects."""
        objects = tuple(
            ResultObject(frozenset({kind}), kind, uuid.uuid4().hex, "1.2", Path(kind))
            for kind in sorted(DEFAULT_FORMATS)
            if status != Status.SKIPPED
        )
        reason = None if status == Status.ANALYZED else "a reason"
        fields = {"reason": reason, "bundle": "bundle", "objects": objects} | fields
        commit_outcome(self.database, claim, StudyOutcome(status=status, **fields), destinations)
        return fields["objects"]

    def deliver(self, status=AttemptStatus.STORED, destination="pacs"):
        batch = outbox.claim_deliveries(self.database, destination)
        for delivery in batch:
            outbox.record_attempt(self.database, delivery, AttemptResult(status, status.name))
        return batch

    def get_job(self, job_id):
        return queries.get_job_detail(self.database, job_id)

    def list_states(self):
        return [job.state for job in reversed(queries.list_jobs(self.database, limit=1000))]
