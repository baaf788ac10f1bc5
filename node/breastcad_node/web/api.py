"""`/api`: the JSON API, which also serves the dashboard's downloads."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import FileResponse, StreamingResponse

from breastcad_node.admin.admin_service import ActionResult
from breastcad_node.admin.audit import AuditEntry
from breastcad_node.admin.job_view import JobView
from breastcad_node.admin.status import NodeStatus, read_status
from breastcad_node.jobs.actions import JobAction
from breastcad_node.jobs.queries import JobSummary
from breastcad_node.reporting.outcome import FINDINGS_IMAGE
from breastcad_node.web.authentication import LOGIN_REQUIRED, CurrentAdmin
from breastcad_node.web.query_parameters import (
    ActionParameters,
    AuditParameters,
    JobId,
    JobParameters,
    Parameters,
)

router = APIRouter(prefix="/api", dependencies=[LOGIN_REQUIRED])

_MEDIA_TYPES = {".dcm": "application/dicom", ".json": "application/json", ".jpg": "image/jpeg"}


async def _reject_parameters(_query: Annotated[Parameters, Query()]) -> None:
    """Validation of the empty model rejects any query parameter."""


_NO_PARAMETERS = [Depends(_reject_parameters)]


@router.get("/status", dependencies=_NO_PARAMETERS)
def get_status(admin: CurrentAdmin) -> NodeStatus:
    return read_status(admin.settings, admin.database)


@router.get("/jobs")
def list_jobs(admin: CurrentAdmin, query: Annotated[JobParameters, Query()]) -> list[JobSummary]:
    return admin.list_jobs(query.build_filter(), limit=query.limit)


@router.get("/jobs.csv")
def export_jobs(admin: CurrentAdmin, query: Annotated[JobParameters, Query()]) -> StreamingResponse:
    headers = {"Content-Disposition": 'attachment; filename="jobs.csv"'}
    chunks = admin.export_jobs(query.build_filter())
    return StreamingResponse(chunks, media_type="text/csv", headers=headers)


@router.get("/jobs/{job_id}", dependencies=_NO_PARAMETERS)
def get_job(admin: CurrentAdmin, job_id: JobId) -> JobView:
    return admin.get_job(job_id)


@router.get("/jobs/{job_id}/files/{name}", dependencies=_NO_PARAMETERS)
def download_file(admin: CurrentAdmin, job_id: JobId, name: str) -> FileResponse:
    path, file_name = admin.get_file(job_id, name)
    return FileResponse(
        path,
        media_type=_MEDIA_TYPES[path.suffix],
        filename=file_name,
        content_disposition_type="inline" if name == FINDINGS_IMAGE else "attachment",
    )


@router.post("/jobs/{job_id}/{action}")
def apply_action(
    admin: CurrentAdmin,
    job_id: JobId,
    action: JobAction,
    query: Annotated[ActionParameters, Query()],
) -> ActionResult:
    return admin.apply_action(action, job_id, query.build_options())


@router.post("/jobs/reanalyze")
def reanalyze_jobs(admin: CurrentAdmin, query: Annotated[JobParameters, Query()]) -> ActionResult:
    return admin.reanalyze_jobs(query.build_filter())


@router.post("/pause", dependencies=_NO_PARAMETERS)
def pause_queue(admin: CurrentAdmin) -> ActionResult:
    return admin.pause_queue()


@router.post("/resume", dependencies=_NO_PARAMETERS)
def resume_queue(admin: CurrentAdmin) -> ActionResult:
    return admin.resume_queue()


@router.post("/destinations/{name}/echo", dependencies=_NO_PARAMETERS)
def echo_destination(admin: CurrentAdmin, name: str) -> ActionResult:
    return admin.echo_destination(name)


@router.post("/destinations/{name}/send-now", dependencies=_NO_PARAMETERS)
def send_pending_results(admin: CurrentAdmin, name: str) -> ActionResult:
    return admin.send_pending_results(name)


@router.get("/audit")
def list_audit_entries(
    admin: CurrentAdmin, query: Annotated[AuditParameters, Query()]
) -> list[AuditEntry]:
    return admin.list_audit_entries(query.build_filter(), limit=query.limit)
