"""Authentication by session cookie or bearer token, and CSRF protection for forms."""

import hashlib
import secrets
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Response

from breastcad.core.errors import BreastcadError
from breastcad_node.admin.accounts import authenticate_token
from breastcad_node.admin.admin_service import AdminService
from breastcad_node.admin.audit import Actor


class NotAuthenticatedError(BreastcadError):
    """The request has neither a valid session nor a valid token."""


def get_cookie(request: Request, name: str) -> str:
    """Return the value of this node's cookie `name`, or "" if it is absent."""
    return request.cookies.get(_qualify_cookie_name(request, name), "")


def set_cookie(request: Request, response: Response, name: str, value: str | None) -> None:
    """Set this node's cookie `name` on `response`. A `value` of None deletes it."""
    response.set_cookie(
        _qualify_cookie_name(request, name),
        value or "",
        max_age=None if value else 0,
        httponly=True,
        samesite="lax",
        secure=request.url.scheme == "https",
    )


def compute_csrf_token(secret: str) -> str:
    """Derive a form's CSRF token from the `secret` in the browser's cookie."""
    return hashlib.sha256(f"form {secret}".encode()).hexdigest()


async def verify_csrf_token(request: Request, secret: str) -> None:
    """Raise HTTP 403 unless the submitted form carries the CSRF token of `secret`."""
    submitted = str((await request.form()).get("csrf")).encode()
    if not secret or not secrets.compare_digest(submitted, compute_csrf_token(secret).encode()):
        raise HTTPException(403, "The form is out of date. Reload its page, and try again.")


def get_client_address(request: Request) -> str:
    """Return the client's IP address, as the audit trail records it."""
    return request.client.host if request.client else "unknown"


def authenticate_bearer(request: Request) -> AdminService:
    """Return the service of the bearer token's user. A session cookie does not count."""
    return _authenticate_secret(request, _get_bearer_token(request))


def _authenticate(request: Request) -> AdminService:
    return _authenticate_secret(
        request, _get_bearer_token(request) or get_cookie(request, "session")
    )


def _authenticate_secret(request: Request, secret: str) -> AdminService:
    state = request.app.state
    if user := authenticate_token(state.database, secret):
        actor = Actor(user.name, get_client_address(request))
        request.state.admin = AdminService(state.settings, state.database, actor, user.role)
        return request.state.admin
    raise NotAuthenticatedError("log in, or send a token from `breastcad users token` as a bearer")


async def _require_login(
    request: Request, admin: Annotated[AdminService, Depends(_authenticate)]
) -> AdminService:
    # A cross-site request can carry the cookie, but not a bearer token.
    if request.method != "GET" and not _get_bearer_token(request):
        await verify_csrf_token(request, get_cookie(request, "session"))
    return admin


LOGIN_REQUIRED = Depends(_require_login)
CurrentAdmin = Annotated[AdminService, LOGIN_REQUIRED]


def _get_bearer_token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _qualify_cookie_name(request: Request, name: str) -> str:
    """Browsers share cookies between ports, so two nodes on one host need distinct names."""
    return f"breastcad-{request.app.state.settings.web.port}-{name}"
