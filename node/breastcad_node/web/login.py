"""The login and logout routes."""

import secrets
from datetime import timedelta
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import RedirectResponse

from breastcad_node.admin import accounts
from breastcad_node.admin.audit import Actor
from breastcad_node.web.authentication import (
    CurrentAdmin,
    compute_csrf_token,
    get_client_address,
    get_cookie,
    set_cookie,
    verify_csrf_token,
)
from breastcad_node.web.templating import redirect_locally, render_page

router = APIRouter()

FormField = Annotated[str, Form()]


@router.get("/login")
def show_login_form(request: Request) -> Response:
    return render_login_form(request)


async def _verify_login_form(request: Request) -> None:
    await verify_csrf_token(request, get_cookie(request, "login"))


@router.post("/login", dependencies=[Depends(_verify_login_form)])
def log_in(
    request: Request, username: FormField = "", password: FormField = "", to: str = "/"
) -> Response:
    state, actor = request.app.state, Actor(username.strip(), get_client_address(request))
    lifetime = timedelta(hours=state.settings.web.session_hours)
    try:
        session = accounts.log_in(state.database, actor, password, lifetime=lifetime)
    except accounts.AccountError as error:
        status_code = 429 if isinstance(error, accounts.LoginRateLimitError) else 401
        return render_login_form(request, status_code, error=str(error), username=username)
    response = redirect_locally(to)
    set_cookie(request, response, "session", session)
    return response


@router.post("/logout")
def log_out(request: Request, admin: CurrentAdmin) -> Response:
    accounts.log_out(admin.database, admin.actor, get_cookie(request, "session"))
    response = RedirectResponse("/login", 303)
    set_cookie(request, response, "session", None)
    return response


def render_login_form(
    request: Request, status_code: int = 200, *, error: str = "", username: str = ""
) -> Response:
    """Render the login page, with an `error` from the last attempt."""
    secret = get_cookie(request, "login") or secrets.token_urlsafe(32)
    database, session = request.app.state.database, get_cookie(request, "session")
    has_sso = bool(request.app.state.settings.web.oidc)
    has_users = has_sso or accounts.list_users(database)
    context = {
        "csrf": compute_csrf_token(secret),
        "error": error,
        "has_sso": has_sso,
        "target_query": urlencode({"to": request.query_params.get("to", "/")}),
        "has_expired": bool(session) and not accounts.authenticate_token(database, session),
        "username": username,
        "command": None if has_users else accounts.FIRST_USER_COMMAND,
    }
    response = render_page(request, "login.html", context, status_code=status_code)
    set_cookie(request, response, "login", secret)
    return response
