"""A job's instances as an admin sees them, with the conflicts among them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from breastcad_node.jobs.database import Database
from breastcad_node.jobs.identity import InstanceIdentity
from breastcad_node.jobs.schema import instances, jobs
from breastcad_node.reporting.outcome import Status

# These import pydicom, which the commands that only list jobs must not wait for.
lazy from breastcad_node.jobs.versions import (
    InstanceVersion,
    has_patient_conflict,
    read_versions,
    resolve_versions,
)

PATIENT_CONFLICT = "The study's objects name more than one patient."
UID_CONFLICT = "Another image in the same transfer has this SOP Instance UID."
PIXEL_CONFLICT = "Another image has the same pixels."
VIEW_CONFLICT = "Another image has the same side and view."


@dataclass(frozen=True, kw_only=True)
class InstanceSummary:
    """One instance of a job's study.

    Attributes:
        id: What `exclude_instances` takes. Conflicting instances may share a SOP Instance UID.
        view: Side and view, such as "LCC", for a standard mammogram.
        conflict: How the instance conflicts with another input, if it does.
        exclusion: Why it is not an input of the job, if it is not.
    """

    id: int
    sop_instance_uid: str
    patient_id: str
    patient_name: str
    patient_birth_date: str
    modality: str
    view: str | None
    received_at: datetime
    conflict: str | None
    exclusion: str | None


def list_job_instances(database: Database, job_id: int) -> list[InstanceSummary]:
    """Return the latest version of each instance that a job had, in order of arrival."""
    with database.read() as connection:
        if not (job := connection.execute(sa.select(jobs).filter_by(id=job_id)).first()):
            return []
        resolved = resolve_versions(read_versions(connection, job.study_id, job_id), job_id)
        times = sa.select(*instances.c["id", "received_at"]).filter_by(study_id=job.study_id)
        received_at: dict[int, datetime] = dict(connection.execute(times).all())
    is_suspect = job.outcome == Status.FAILED or bool(job.partial)
    conflicts = _find_conflicts(resolved.included) if is_suspect else {}
    summaries = []
    for version in sorted((*resolved.included, *resolved.excluded), key=lambda v: v.id):
        identity = version.identity or InstanceIdentity()
        summaries.append(
            InstanceSummary(
                id=version.id,
                sop_instance_uid=version.sop_instance_uid,
                patient_id=identity.patient_id,
                patient_name=identity.patient_name,
                patient_birth_date=identity.patient_birth_date,
                modality=version.arrival.modality if version.arrival else "",
                view=version.arrival.view if version.arrival else None,
                received_at=received_at.get(version.id, job.received_at),
                conflict=conflicts.get(version.id),
                exclusion=resolved.excluded.get(version),
            )
        )
    return summaries


def _find_conflicts(versions: Sequence[InstanceVersion]) -> Mapping[int, str]:
    """Map version IDs to their most specific conflict."""
    if has_patient_conflict(versions):
        return {v.id: PATIENT_CONFLICT for v in versions if not v.is_rejection_note}
    mammograms = [(v, v.arrival.view) for v in versions if v.arrival and v.arrival.view]
    keys_by_conflict = {
        VIEW_CONFLICT: {version.id: view for version, view in mammograms},
        PIXEL_CONFLICT: {v.id: v.pixel_digest for v, _ in mammograms if v.pixel_digest},
        UID_CONFLICT: {version.id: version.sop_instance_uid for version in versions},
    }
    conflicts: dict[int, str] = {}
    for conflict, keys in keys_by_conflict.items():
        counts = Counter(keys.values())
        conflicts |= {version_id: conflict for version_id, key in keys.items() if counts[key] > 1}
    return conflicts
