"""The patient, order and scanner that an instance states, and the job columns that show them."""

from dataclasses import dataclass

import sqlalchemy as sa

from breastcad_node.jobs.text import normalize_search_text

_JOB_COLUMNS = (
    *("patient_id", "patient_name", "accession_number", "study_date"),
    *("scanner", "software_version"),
)


@dataclass(frozen=True, kw_only=True)
class InstanceIdentity:
    """Sanitized header values. A value that the header lacks is empty."""

    patient_id: str = ""
    patient_name: str = ""
    patient_birth_date: str = ""
    accession_number: str = ""
    study_date: str = ""
    scanner: str = ""
    software_version: str = ""

    def build_job_columns(self) -> dict[str, str]:
        """Return the values of the `jobs` columns that show and search this identity."""
        words = f"{self.patient_id} {self.patient_name} {self.accession_number}"
        columns = {name: getattr(self, name) for name in _JOB_COLUMNS}
        return columns | {"search_text": normalize_search_text(words)}


def get_job_identity(job: sa.Row) -> InstanceIdentity:
    """Return the identity that a row of `jobs` shows."""
    return InstanceIdentity(**{name: getattr(job, name) for name in _JOB_COLUMNS})
