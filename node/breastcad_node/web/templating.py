"""Rendering of templates and notices. Autoescaping keeps a sender's text from becoming markup."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from urllib.parse import quote, unquote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from breastcad.core.labels import format_score, scale_score
from breastcad_node.admin import display
from breastcad_node.admin.admin_service import ActionResult, NotFoundError
from breastcad_node.admin.audit import AuditAction
from breastcad_node.admin.job_view import describe_wait
from breastcad_node.admin.permissions import is_permitted
from breastcad_node.jobs.actions import ActionError, SupersededError
from breastcad_node.jobs.queries import describe_result
from breastcad_node.web.authentication import compute_csrf_token, get_cookie, set_cookie

# Browsers resolve //host and /\host to another site.
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")

_TEMPLATES = Environment(
    loader=PackageLoader("breastcad_node.web"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: "" if value is None else value,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    function.__name__: function
    for function in (
        describe_result,
        describe_wait,
        display.format_count,
        display.format_dicom_date,
        display.format_duration,
        display.format_gigabytes,
        display.format_local_time,
        display.format_person_name,
        format_score,
        scale_score,
    )
}


def render_page(
    request: Request, template_name: str, context: Mapping[str, object], *, status_code: int = 200
) -> HTMLResponse:
    """Render a template with `context` and the variables of base.html, and consume any notice."""
    # Polling must not consume a notice that is meant for the next page load.
    notice = "" if "x-refresh" in request.headers else unquote(get_cookie(request, "notice"))
    severity, _, message = notice.partition(" ")
    admin = getattr(request.state, "admin", None)

    def build_query(changes: Mapping[str, object] | None = None) -> str:
        """Return this page's query string without its paging, and with `changes` applied."""
        parameters = {**request.query_params, "before": None, "after": None, **(changes or {})}
        return "?" + urlencode({name: value for name, value in parameters.items() if value})

    def can_perform(action: str) -> bool:
        return bool(admin and is_permitted(admin.role, AuditAction(action)))

    now: datetime = request.app.state.database.now()
    base_context = {
        "path": request.url.path,
        "location": get_location(request),
        "build_query": build_query,
        "user": admin and {"name": admin.actor.name, "role": admin.role},
        "can_perform": can_perform,
        "csrf": compute_csrf_token(get_cookie(request, "session")),
        "notice": {"severity": severity, "message": message} if message else None,
        "now": now.astimezone(),
    }
    content = _TEMPLATES.get_template(template_name).render({**base_context, **context})
    response = HTMLResponse(content, status_code)
    if notice:
        set_cookie(request, response, "notice", None)
    return response


def run_action(
    request: Request,
    action: Callable[[], ActionResult],
    *,
    return_to: str | None,
    job_id: int | None = None,
) -> RedirectResponse:
    """Call `action`, and redirect with a notice of its result.

    The target is `return_to` or, if that is None, the job of the result or else `job_id`. An action
    that needs confirmation redirects to the page that asks for it, which has the action's address.
    """
    try:
        severity, result = "good", action()
    except SupersededError:
        return redirect_locally(get_location(request))
    except (ActionError, NotFoundError) as error:
        severity, result = "bad", ActionResult(display.format_sentence(str(error)))
    response = redirect_locally(return_to or f"/jobs/{result.job_id or job_id}")
    set_cookie(request, response, "notice", quote(f"{severity} {result.message}"))
    return response


def get_location(request: Request) -> str:
    """Return the path and query string of `request`."""
    return f"{request.url.path}?{request.url.query}".removesuffix("?")


def redirect_locally(location: str) -> RedirectResponse:
    """Redirect to `location` if it is a path on this site, and otherwise to the worklist."""
    return RedirectResponse(location if _LOCAL_PATH.fullmatch(location) else "/", 303)
