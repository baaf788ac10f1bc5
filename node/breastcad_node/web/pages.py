"""The dashboard's pages and form actions."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response

from breastcad.core.categories import Band, Side
from breastcad_node.admin.accounts import list_users
from breastcad_node.admin.audit import AuditAction
from breastcad_node.admin.status import FAILURE_DAYS, find_queue_blocker, read_status
from breastcad_node.jobs.actions import JobAction
from breastcad_node.jobs.queries import list_distinct_values
from breastcad_node.jobs.sorting import SortKey
from breastcad_node.jobs.states import JobState
from breastcad_node.reporting.outcome import FINDINGS_IMAGE, RESULT_JSON
from breastcad_node.web.authentication import LOGIN_REQUIRED, CurrentAdmin
from breastcad_node.web.query_parameters import (
    ActionParameters,
    AuditParameters,
    JobId,
    JobParameters,
)
from breastcad_node.web.templating import render_page, run_action

router = APIRouter(dependencies=[LOGIN_REQUIRED])

PAGE_SIZE = 50

# The page that holds the button, with its filters.
ReturnTo = Annotated[str, Form()]


@router.get("/")
def show_worklist(
    request: Request, admin: CurrentAdmin, query: Annotated[JobParameters, Query()]
) -> Response:
    job_filter, database = query.build_filter(), admin.database
    jobs = admin.list_jobs(job_filter, limit=PAGE_SIZE + 1)
    has_more, is_backward = len(jobs) > PAGE_SIZE, job_filter.after is not None
    stored_choices = {
        name: list_distinct_values(database, name) for name in ("modality", "sender", "scanner")
    }
    context = {
        "status": read_status(admin.settings, database),
        "queue_blocker": find_queue_blocker(database),
        "failure_days": FAILURE_DAYS,
        "listener": admin.settings.listener,
        "job_filter": job_filter,
        "choices": {"state": list(JobState), "band": list(Band), "side": list(Side)}
        | stored_choices,
        "sort_keys": list(SortKey),
        "jobs": jobs[-PAGE_SIZE:] if is_backward else jobs[:PAGE_SIZE],
        "has_previous": has_more if is_backward else job_filter.before is not None,
        "has_next": is_backward or has_more,
    }
    return render_page(request, "jobs.html", context)


@router.get("/jobs/{job_id}")
def show_job(request: Request, admin: CurrentAdmin, job_id: JobId) -> Response:
    context = {
        "job": admin.get_job(job_id),
        "destinations": [destination.name for destination in admin.settings.recipients],
        "picture": FINDINGS_IMAGE,
        "result_json": RESULT_JSON,
    }
    return render_page(request, "job.html", context)


@router.get("/jobs/{job_id}/{action}")
def confirm_action(
    request: Request,
    admin: CurrentAdmin,
    job_id: JobId,
    action: JobAction,
    query: Annotated[ActionParameters, Query()],
) -> Response:
    context = {"job": admin.get_job(job_id), "action": action, "options": query}
    return render_page(request, "confirm.html", context)


@router.post("/jobs/{job_id}/{action}")
def apply_action(
    request: Request,
    admin: CurrentAdmin,
    job_id: JobId,
    action: JobAction,
    query: Annotated[ActionParameters, Query()],
    return_to: Annotated[str | None, Form()] = None,
) -> Response:
    apply = partial(admin.apply_action, action, job_id, query.build_options())
    return run_action(request, apply, return_to=return_to, job_id=job_id)


@router.get("/reanalyze")
def confirm_reanalysis(
    request: Request, admin: CurrentAdmin, query: Annotated[JobParameters, Query()]
) -> Response:
    context = {
        "job_count": len(admin.list_reanalyzable_jobs(query.build_filter())),
        "shadow_mode": admin.settings.shadow_mode,
    }
    return render_page(request, "reanalyze.html", context)


@router.post("/reanalyze")
def reanalyze_jobs(
    request: Request, admin: CurrentAdmin, query: Annotated[JobParameters, Query()]
) -> Response:
    return run_action(request, partial(admin.reanalyze_jobs, query.build_filter()), return_to="/")


@router.post("/pause")
def pause_queue(request: Request, admin: CurrentAdmin, return_to: ReturnTo = "/") -> Response:
    return run_action(request, admin.pause_queue, return_to=return_to)


@router.post("/resume")
def resume_queue(request: Request, admin: CurrentAdmin, return_to: ReturnTo = "/") -> Response:
    return run_action(request, admin.resume_queue, return_to=return_to)


@router.post("/destinations/{name}/echo")
def echo_destination(
    request: Request, admin: CurrentAdmin, name: str, return_to: ReturnTo = "/"
) -> Response:
    return run_action(request, partial(admin.echo_destination, name), return_to=return_to)


@router.post("/destinations/{name}/send-now")
def send_pending_results(
    request: Request, admin: CurrentAdmin, name: str, return_to: ReturnTo = "/"
) -> Response:
    return run_action(request, partial(admin.send_pending_results, name), return_to=return_to)


@router.get("/audit")
def show_audit_trail(
    request: Request, admin: CurrentAdmin, query: Annotated[AuditParameters, Query()]
) -> Response:
    audit_filter = query.build_filter()
    entries = admin.list_audit_entries(audit_filter, limit=PAGE_SIZE + 1)
    context = {
        "audit_filter": audit_filter,
        "user_names": [user.name for user in list_users(admin.database)],
        "audit_actions": list(AuditAction),
        "entries": entries[:PAGE_SIZE],
        "has_next": len(entries) > PAGE_SIZE,
    }
    return render_page(request, "audit.html", context)


@router.get("/session", status_code=204)
def check_session() -> None:
    """Background tabs poll this, which shows no patient and so writes no audit entry."""
