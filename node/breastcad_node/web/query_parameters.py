"""Path and query parameters that the pages and the API share. An unknown one is an error."""

from datetime import date
from typing import Annotated, Any

from fastapi import Path
from pydantic import AfterValidator, BaseModel, Field, model_validator

from breastcad.core.categories import Band, Side
from breastcad_node.admin.admin_service import ActionOptions
from breastcad_node.admin.audit import AuditAction, AuditFilter
from breastcad_node.jobs.sorting import SortKey, SortOrder
from breastcad_node.jobs.states import MAX_JOB_ID, JobState
from breastcad_node.jobs.worklist import JobFilter

JobId = Annotated[int, Path(ge=1, le=MAX_JOB_ID)]

_RowId = Annotated[int, Field(ge=0, le=MAX_JOB_ID)]
_Score = Annotated[int, Field(ge=0, le=100)]
_Limit = Annotated[int, Field(ge=1, le=1000)]


class Parameters(BaseModel, extra="forbid"):
    """The base of every query, and the query of a route that takes no parameters."""

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_values(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A form also submits its empty fields."""
        return {name: value for name, value in values.items() if value != ""}


class JobParameters(Parameters):
    """See `JobFilter`."""

    search: str | None = None
    state: JobState | None = None
    band: Band | None = None
    side: Side | None = None
    min_score: _Score | None = None
    max_score: _Score | None = None
    modality: Annotated[str, AfterValidator(str.upper)] | None = None
    sender: str | None = None
    scanner: str | None = None
    since: date | None = None
    until: date | None = None
    study_since: date | None = None
    study_until: date | None = None
    sort: SortKey = SortKey.JOB
    order: SortOrder = SortOrder.DESCENDING
    before: _RowId | None = None
    after: _RowId | None = None
    limit: _Limit = 100

    def build_filter(self) -> JobFilter:
        return JobFilter(**self.model_dump(exclude={"limit"}))


class AuditParameters(Parameters):
    """See `AuditFilter`."""

    user: str | None = None
    job: _RowId | None = None
    study: str | None = None
    act: AuditAction | None = None
    without_looks: bool = False
    before: _RowId | None = None
    limit: _Limit = 100

    def build_filter(self) -> AuditFilter:
        return AuditFilter(**self.model_dump(exclude={"limit"}))


class ActionParameters(Parameters):
    """See `ActionOptions`."""

    destination: str | None = None
    confirm_superseded: bool = False
    input: list[_RowId] = []

    def build_options(self) -> ActionOptions:
        return ActionOptions(
            destination=self.destination,
            confirm_superseded=self.confirm_superseded,
            input=self.input,
        )
