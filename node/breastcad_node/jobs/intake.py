"""The ingest side of the job table: instances that arrive, and transfers that are still open."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from breastcad_node.jobs.database import LEASE_DURATION, Database
from breastcad_node.jobs.identity import InstanceIdentity, get_job_identity
from breastcad_node.jobs.pulls import is_move_expected
from breastcad_node.jobs.schema import instances, jobs, results, studies, transfers
from breastcad_node.jobs.states import WAITING_STATES, JobState
from breastcad_node.jobs.transitions import create_job, lock_job, transition_job, update_job
from breastcad_node.jobs.versions import ARRIVAL_JSON
from breastcad_node.reporting.outcome import Status
from breastcad_node.settings import Origin

ANALYZED_MODALITIES = ("MG", "CT")
# Postgres cannot index a value of more than about 2,700 bytes.
_MAX_FIELD_LENGTH = 256


@dataclass(frozen=True, kw_only=True)
class StudyIdentity:
    """An instance's study and patient, as sanitized text. An absent value is empty."""

    uid: str
    patient_id: str
    patient_name: str
    accession_number: str
    study_date: str
    patient_birth_date: str = ""


@dataclass(frozen=True, kw_only=True)
class ReceivedInstance:
    """An instance as it arrived, by any protocol.

    Attributes:
        arrival: Its `Arrival` as JSON, or None if the header is unreadable.
        association: A name that is unique to the transfer that brought it.
        checksum: `IncomingFile.checksum` of its file.
    """

    study: StudyIdentity
    sop_instance_uid: str
    modality: str
    arrival: str | None
    sender: str
    association: str
    origin: Origin = Origin.C_STORE
    checksum: str | None = None
    scanner: str = ""
    software_version: str = ""


# These statements are built once, because they run for every slice of a CT series.
_LATEST_VERSION = (
    sa.select(instances)
    .join(studies)
    .where(studies.c.uid == sa.bindparam("study_uid"))
    .where(instances.c.sop_instance_uid == sa.bindparam("instance_uid"))
    .order_by(instances.c.id.desc())
    .limit(1)
)
_LOCK_STUDY = sa.select(studies.c.id).where(studies.c.uid == sa.bindparam("uid")).with_for_update()
_LOCK_LAST_JOB = (
    sa.select(jobs)
    .where(jobs.c.study_id == sa.bindparam("study_id"))
    .order_by(jobs.c.id.desc())
    .limit(1)
    .with_for_update()
)
_LOCK_HELD_JOB = (
    sa.select(studies.c.id)
    .join_from(studies, jobs)
    .join(transfers)
    .where(studies.c.uid == sa.bindparam("study_uid"), jobs.c.id == sa.bindparam("job"))
    .where(jobs.c.state == JobState.RECEIVING.value, jobs.c.may_supersede)
    .where(jobs.c.modality == sa.bindparam("modality"))
    .where(transfers.c.association == sa.bindparam("association"))
    .where(
        ~sa.exists().where(
            instances.c.study_id == studies.c.id,
            instances.c.sop_instance_uid == sa.bindparam("instance_uid"),
        )
    )
    .with_for_update(of=(studies, jobs))
)
_INSERT_INSTANCE = instances.insert()
_UPDATE_TRANSFER = transfers.update().where(
    transfers.c.job_id == sa.bindparam("job"), transfers.c.association == sa.bindparam("name")
)


def find_latest_copy(database: Database, received: ReceivedInstance) -> Path | None:
    """Return the stored path of the version that `received` may be an exact copy of.

    Returns None for a new instance, and for one whose latest version conflicts with another:
    storing the resend as a new version is what resolves that conflict.
    """
    with database.read() as connection:
        latest = _read_latest_version(connection, received)
    return latest.path if latest and not latest.conflicting else None


def is_own_result(database: Database, sop_instance_uid: str) -> bool:
    """Return whether this node wrote the instance."""
    query = sa.select(results.c.id).where(results.c.sop_instance_uid == sop_instance_uid)
    with database.read() as connection:
        return connection.scalar(query) is not None


def admit_instance(
    database: Database, received: ReceivedInstance, commit_file: Callable[[], Path] | None
) -> int | None:
    """Add an instance to its study's waiting job, restart that job's quiet period and hold it.

    Args:
        commit_file: Moves the file to its study and returns its stored path. It is called with the
            study locked, so that retention cannot run between the file and its row. None means an
            exact copy of the latest version, which opens a job only after a failure.

    Returns:
        The ID of the waiting job, if there is one.
    """
    with database.write() as connection:
        now = database.now()
        study_id = _lock_study(database, connection, received.study.uid)
        job = connection.execute(_LOCK_LAST_JOB, {"study_id": study_id}).first()
        latest = _read_latest_version(connection, received)
        if not (job and job.state in WAITING_STATES):
            can_retry = job and job.outcome == Status.FAILED
            is_needed = commit_file or can_retry
            job = _open_job(connection, study_id, job, received, now) if is_needed else None
        if latest and not commit_file:
            _record_exact_copy(connection, latest, job, received)
        if not job:
            return None
        if job.origin == Origin.PULL and received.modality in ANALYZED_MODALITIES:
            _promote_if_pushed(connection, job.id, received, now)
        if commit_file:
            row = _build_instance_row(study_id, job.id, received, commit_file(), now)
            if latest:
                is_conflict = _is_same_transfer(latest, job.id, received.association)
                row |= {"resent_job_id": job.id, "conflicting": is_conflict}
            connection.execute(_INSERT_INSTANCE, row)
            _describe_job(connection, job, received)
        # One resend may be a sender starting over. Further ones must not hold the study forever.
        if not (latest and latest.resent_job_id == job.id):
            _restart_quiet_period(connection, job, received, now)
            _upsert_transfer(connection, job.id, received.association, now + LEASE_DURATION)
        return job.id


def append_instance(
    database: Database, received: ReceivedInstance, job_id: int, commit_file: Callable[[], Path]
) -> bool:
    """The fast path of `admit_instance`, for a new instance of the job that its transfer holds.

    Returns False, with nothing changed, for any other instance.
    """
    keys = {
        "study_uid": received.study.uid,
        "job": job_id,
        "modality": received.modality,
        "association": received.association,
        "instance_uid": received.sop_instance_uid,
    }
    with database.write() as connection:
        if study_id := connection.scalar(_LOCK_HELD_JOB, keys):
            row = _build_instance_row(study_id, job_id, received, commit_file(), database.now())
            connection.execute(_INSERT_INSTANCE, row)
        return bool(study_id)


def renew_transfers(database: Database, open_transfers: Collection[tuple[int, str]]) -> None:
    """Extend the lease of each (job ID, transfer name) pair."""
    for job_id, association in open_transfers:
        with database.write() as connection:
            expires_at = database.now() + LEASE_DURATION
            keys = {"job": job_id, "name": association}
            connection.execute(_UPDATE_TRANSFER, keys | {"expires_at": expires_at})


def close_transfers(
    database: Database, association: str, *, complete_job_ids: Collection[int] = ()
) -> None:
    """Release the jobs that a transfer holds. It sent all it had for `complete_job_ids`."""
    for job_id in complete_job_ids:
        with database.write() as connection:
            if (job := lock_job(connection, job_id)) and job.state == JobState.RECEIVING:
                update_job(connection, job_id, {"cut_short": False, "due_at": None})
    _end_transfers(database, transfers.c.association == association)


def expire_transfers(database: Database) -> None:
    """Release the jobs held by a listener that died, or by a transfer that is on another study."""
    _end_transfers(database, transfers.c.expires_at <= database.now())


def restart_quiet_periods(database: Database) -> None:
    """Restart every quiet period, after a time in which senders could not be heard."""
    query = sa.select(jobs.c.id).where(jobs.c.state == JobState.RECEIVING)
    with database.read() as connection:
        job_ids = connection.scalars(query).all()
    for job_id in job_ids:
        with database.write() as connection:
            _restart_if_receiving(connection, job_id, database.now())


def _end_transfers(database: Database, condition: sa.ColumnElement[bool]) -> None:
    with database.read() as connection:
        job_ids = connection.scalars(sa.select(transfers.c.job_id).where(condition)).all()
    for job_id in job_ids:
        with database.write() as connection:
            _restart_if_receiving(connection, job_id, database.now())
            connection.execute(transfers.delete().where(transfers.c.job_id == job_id, condition))


def _restart_if_receiving(connection: sa.Connection, job_id: int, now: datetime) -> None:
    if (job := lock_job(connection, job_id)) and job.state == JobState.RECEIVING:
        last = sa.select(sa.func.max(instances.c.received_at)).where(instances.c.job_id == job_id)
        received_at = max(job.received_at, connection.scalar(last) or job.received_at)
        changes = {"received_at": received_at, "quiet_since": now, "due_at": None}
        update_job(connection, job_id, changes)


def _lock_study(database: Database, connection: sa.Connection, study_uid: str) -> int:
    keys = {"uid": study_uid}
    if (study_id := connection.scalar(_LOCK_STUDY, keys)) is not None:
        return study_id
    connection.execute(database.build_insert(studies).on_conflict_do_nothing(), keys)
    return connection.execute(_LOCK_STUDY, keys).scalar_one()


def _read_latest_version(connection: sa.Connection, received: ReceivedInstance) -> sa.Row | None:
    keys = {"study_uid": received.study.uid, "instance_uid": received.sop_instance_uid}
    return connection.execute(_LATEST_VERSION, keys).first()


def _is_same_transfer(latest: sa.Row, job_id: int, transfer: str) -> bool:
    """An association can stay open for hours, so an earlier job's share of it does not count."""
    was_stored = latest.transfer == transfer and latest.job_id == job_id
    return was_stored or latest.resent_transfer == transfer


def _record_exact_copy(
    connection: sa.Connection, latest: sa.Row, job: sa.Row | None, received: ReceivedInstance
) -> None:
    values = {
        "resent_transfer": received.association,
        "resent_job_id": job.id if job else latest.resent_job_id,
    }
    connection.execute(instances.update().where(instances.c.id == latest.id).values(values))


def _get_identity(received: ReceivedInstance) -> InstanceIdentity:
    stated = {name: text for name, text in asdict(received.study).items() if name != "uid"}
    stated |= {"scanner": received.scanner, "software_version": received.software_version}
    return InstanceIdentity(**{name: text[:_MAX_FIELD_LENGTH] for name, text in stated.items()})


def _build_instance_row(
    study_id: int, job_id: int, received: ReceivedInstance, path: Path, now: datetime
) -> dict[str, object]:
    return {
        "study_id": study_id,
        "job_id": job_id,
        "sop_instance_uid": received.sop_instance_uid,
        "path": path,
        "arrival": received.arrival,
        "received_at": now,
        "identity": asdict(_get_identity(received)),
        "checksum": received.checksum,
        "transfer": received.association,
    }


def _open_job(
    connection: sa.Connection,
    study_id: int,
    last_job: sa.Row | None,
    received: ReceivedInstance,
    now: datetime,
) -> sa.Row:
    identity = _get_identity(received)
    if last_job and not last_job.removed_at:
        identity = get_job_identity(last_job)
    values = {"study_id": study_id, "modality": received.modality, "sender": received.sender}
    values["origin"] = _resolve_origin(connection, received, now)
    create_job(connection, JobState.RECEIVING, now, values=values | identity.build_job_columns())
    return connection.execute(_LOCK_LAST_JOB, {"study_id": study_id}).one()


def _resolve_origin(connection: sa.Connection, received: ReceivedInstance, now: datetime) -> Origin:
    """The objects of a C-MOVE arrive at the listener, like those of any other sender."""
    is_stored = received.origin == Origin.C_STORE
    is_moved = is_stored and is_move_expected(connection, received.study.uid, now)
    return Origin.PULL if is_moved else received.origin


def _promote_if_pushed(
    connection: sa.Connection, job_id: int, received: ReceivedInstance, now: datetime
) -> None:
    """A pulled study that is also pushed is live work, which its destinations expect."""
    if (origin := _resolve_origin(connection, received, now)) != Origin.PULL:
        update_job(connection, job_id, {"origin": origin, "sender": received.sender})


def _describe_job(connection: sa.Connection, job: sa.Row, received: ReceivedInstance) -> None:
    """Update a waiting job for a stored instance. The latest image names the job's patient."""
    arrival = ARRIVAL_JSON.validate_json(received.arrival) if received.arrival else None
    changes: dict[str, object] = {}
    if received.modality in ANALYZED_MODALITIES or (arrival and arrival.image):
        changes |= _get_identity(received).build_job_columns() | {"modality": received.modality}
    if changes or not arrival or arrival.mark or arrival.rejected_uids:
        update_job(connection, job.id, changes | {"may_supersede": True})


def _restart_quiet_period(
    connection: sa.Connection, job: sa.Row, received: ReceivedInstance, now: datetime
) -> None:
    if job.state == JobState.QUEUED:
        detail = "Another object arrived."
        transition_job(connection, job.id, JobState.RECEIVING, now, detail=detail)
    cut_short = job.cut_short or received.modality == "CT"
    changes = {"received_at": now, "quiet_since": now, "due_at": None, "cut_short": cut_short}
    update_job(connection, job.id, changes)


def _upsert_transfer(
    connection: sa.Connection, job_id: int, association: str, expires_at: datetime
) -> None:
    keys = {"job": job_id, "name": association}
    if not connection.execute(_UPDATE_TRANSFER, keys | {"expires_at": expires_at}).rowcount:
        row = {"job_id": job_id, "association": association, "expires_at": expires_at}
        connection.execute(transfers.insert(), row)
