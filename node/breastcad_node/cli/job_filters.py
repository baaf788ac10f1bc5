"""The options that select jobs, which `jobs list`, `jobs export` and `jobs reanalyze` share."""

from dataclasses import fields
from datetime import datetime
from typing import Annotated, Any

import typer

from breastcad.core.categories import Band
from breastcad_node.jobs.states import JobState
lazy from breastcad_node.jobs.worklist import JobFilter

Search = Annotated[
    str | None, typer.Option(help="Part of a patient's ID or name, or an accession number.")
]
State = Annotated[JobState | None, typer.Option(help="Only jobs in this state.")]
ExamBand = Annotated[Band | None, typer.Option(help="Only exams in this band.")]
Modality = Annotated[str | None, typer.Option(help="Such as MG or CT.")]
Sender = Annotated[str | None, typer.Option(help="The sender's AE title.")]
Scanner = Annotated[str | None, typer.Option(help="As the Scanner column of `jobs list` shows it.")]
ArrivalDay = Annotated[
    datetime | None, typer.Option(formats=["%Y-%m-%d"], help="A day of arrival, itself included.")
]
StudyDay = Annotated[
    datetime | None, typer.Option(formats=["%Y-%m-%d"], help="A Study Date, itself included.")
]
Score = Annotated[int | None, typer.Option(min=0, max=100, help="An exam score, itself included.")]


def build_job_filter(context: typer.Context) -> JobFilter:
    """Return the filter of the command's options that are named like fields of `JobFilter`."""
    criteria: dict[str, Any] = {
        field.name: value.date() if isinstance(value, datetime) else value
        for field in fields(JobFilter)
        if (value := context.params.get(field.name)) not in (None, "")
    }
    if "modality" in criteria:
        criteria["modality"] = criteria["modality"].upper()
    return JobFilter(**criteria)
