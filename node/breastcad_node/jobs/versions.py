"""The received versions of a study's instances, and which of them are a job's inputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import chain, combinations
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from breastcad_node.dicom.arrival import Arrival
from breastcad_node.dicom.identity import Patient, is_same_patient, parse_patient
from breastcad_node.jobs.identity import InstanceIdentity
from breastcad_node.jobs.schema import instances

ARRIVAL_JSON = TypeAdapter(Arrival)
REJECTED_REASON = "rejected by a rejection note"


@dataclass(frozen=True, kw_only=True, eq=False)
class InstanceVersion:
    """A row of `instances`; the schema describes the columns. Equality is by object identity."""

    id: int
    job_id: int
    sop_instance_uid: str
    path: Path
    arrival: Arrival | None
    identity: InstanceIdentity | None
    checksum: str | None
    fingerprint: str | None
    pixel_digest: str | None
    transfer: str | None
    conflicting: bool
    resent_job_id: int | None
    excluded_job_id: int | None
    exclusion_reason: str | None
    removed: bool

    @property
    def is_image(self) -> bool:
        return bool(self.arrival and self.arrival.image)

    @property
    def is_rejection_note(self) -> bool:
        return bool(self.arrival and self.arrival.rejected_uids)

    @property
    def is_reportable(self) -> bool:
        """Whether this is an image or a mark, or is unreadable and so may be either."""
        return self.arrival is None or self.arrival.image or self.arrival.mark

    @property
    def patient(self) -> Patient:
        """The stated patient. Only an image's name counts, since other software respells names."""
        stated = self.identity or InstanceIdentity()
        if self.is_image:
            return parse_patient(stated.patient_id, stated.patient_name, stated.patient_birth_date)
        return parse_patient("" if self.is_rejection_note else stated.patient_id, "", "")

    def has_same_content(self, other: InstanceVersion) -> bool:
        """Return whether the recorded checksums or fingerprints show `other` to be a copy."""
        return (
            self.id == other.id
            or (self.checksum is not None and self.checksum == other.checksum)
            or (self.fingerprint is not None and self.fingerprint == other.fingerprint)
        )

    def build_file_columns(self) -> dict[str, object]:
        """Return the column values with which another row takes over this version's file."""
        identity = asdict(self.identity) if self.identity else None
        values = {"path": self.path, "checksum": self.checksum, "removed": self.removed}
        return values | {"identity": identity}


@dataclass(frozen=True)
class ResolvedVersions:
    """The latest versions of a study's instances: the inputs, and the reason for each other."""

    included: tuple[InstanceVersion, ...]
    excluded: Mapping[InstanceVersion, str]


def read_versions(
    connection: sa.Connection, study_id: int, job_id: int | None = None
) -> list[InstanceVersion]:
    """Return the versions that a study had received up to `job_id`, or all, oldest first."""
    query = sa.select(*(instances.c[field.name] for field in fields(InstanceVersion)))
    query = query.where(instances.c.study_id == study_id).order_by(instances.c.id)
    if job_id is not None:
        query = query.where(instances.c.job_id <= job_id)
    return [_parse_version(row) for row in connection.execute(query)]


def group_latest_versions(versions: Iterable[InstanceVersion]) -> dict[str, list[InstanceVersion]]:
    """Map each SOP Instance UID to its latest version, or to several if those conflict."""
    groups: dict[str, list[InstanceVersion]] = {}
    for version in versions:
        kept = groups.get(version.sop_instance_uid, []) if version.conflicting else []
        groups[version.sop_instance_uid] = [*kept, version]
    return groups


def resolve_versions(versions: Iterable[InstanceVersion], job_id: int) -> ResolvedVersions:
    """Apply the replacements, exclusions and rejection notes that were known to job `job_id`."""
    known = (version for version in versions if version.job_id <= job_id)
    latest = list(chain.from_iterable(group_latest_versions(known).values()))
    excluded = {
        version: version.exclusion_reason or ""
        for version in latest
        if version.excluded_job_id is not None and version.excluded_job_id <= job_id
    }
    rejected_uids = {
        uid
        for version in latest
        if version.arrival and version not in excluded
        for uid in version.arrival.rejected_uids
    }
    excluded |= {v: REJECTED_REASON for v in latest if v.sop_instance_uid in rejected_uids}
    return ResolvedVersions(tuple(v for v in latest if v not in excluded), excluded)


def has_patient_conflict(versions: Sequence[InstanceVersion]) -> bool:
    """Return whether `versions` state more than one patient."""
    distinct = {(v.identity, v.is_image, v.is_rejection_note): v for v in versions}.values()
    patients = {version.patient for version in distinct}
    return not all(is_same_patient(first, second) for first, second in combinations(patients, 2))


def _parse_version(row: sa.Row) -> InstanceVersion:
    parsed: dict[str, Any] = {
        "arrival": ARRIVAL_JSON.validate_json(row.arrival) if row.arrival else None,
        "identity": InstanceIdentity(**row.identity) if row.identity else None,
    }
    return InstanceVersion(**(row._asdict() | parsed))
