"""Login by OpenID Connect: Authlib's authorization code flow, with PKCE."""

import hashlib
import logging
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from fastapi import APIRouter, FastAPI, Request, Response
from httpx2 import HTTPError
from starlette.concurrency import run_in_threadpool
from starlette.middleware.sessions import SessionMiddleware

from breastcad_node.admin import accounts
from breastcad_node.admin.audit import Actor
from breastcad_node.admin.roles import UserRole
from breastcad_node.settings import TlsSettings, WebSettings
from breastcad_node.settings.oidc import OidcSettings
from breastcad_node.transport.tls import create_client_context
from breastcad_node.web.authentication import get_client_address, set_cookie
from breastcad_node.web.login import render_login_form
from breastcad_node.web.templating import redirect_locally

log = logging.getLogger(__name__)

router = APIRouter(prefix="/login/sso")

_FLOW_SECONDS = 600
_PROVIDER_TIMEOUT_SECONDS = 10
# ValueError is for a response that is not JSON.
_PROVIDER_ERRORS = (AuthlibBaseError, HTTPError, ValueError)


def enable_single_sign_on(app: FastAPI, web: WebSettings, oidc: OidcSettings) -> None:
    """Add the routes of single sign-on to `app`. The provider is first contacted at a login."""
    secret = oidc.client_secret.get_secret_value()
    app.state.oidc_client = OAuth().register(
        "provider",
        client_id=oidc.client_id,
        client_secret=secret,
        server_metadata_url=f"{oidc.issuer.removesuffix('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": " ".join(dict.fromkeys(("openid", *oidc.scopes))),
            "code_challenge_method": "S256",
            "timeout": _PROVIDER_TIMEOUT_SECONDS,
            "verify": create_client_context(TlsSettings(trusted=oidc.trusted)),
        },
    )
    # The cookie holds one flow's state and nonce. Every web process derives the same key for it.
    app.add_middleware(
        SessionMiddleware,
        secret_key=hashlib.sha256(f"flow cookie {secret}".encode()).hexdigest(),
        session_cookie=f"breastcad-{web.port}-sso",
        max_age=_FLOW_SECONDS,
        path=router.prefix,
        https_only=bool(web.certificate or web.proxy),
    )
    app.include_router(router)


@router.get("")
async def start_login(request: Request, to: str = "/") -> Response:
    request.session["to"] = to
    callback_url = request.url_for("finish_login")
    try:
        return await request.app.state.oidc_client.authorize_redirect(request, callback_url)
    except _PROVIDER_ERRORS as error:
        return await run_in_threadpool(_render_failure, request, error)


@router.get("/callback")
async def finish_login(request: Request) -> Response:
    try:
        token = await request.app.state.oidc_client.authorize_access_token(request)
    except _PROVIDER_ERRORS as error:
        return await run_in_threadpool(_render_failure, request, error)
    return await run_in_threadpool(_start_session, request, token.get("userinfo"))


def _start_session(request: Request, claims: Mapping[str, Any] | None) -> Response:
    if not claims:
        return _render_failure(request, ValueError("the provider sent no ID token"))
    state = request.app.state
    web, name_claim = state.settings.web, state.settings.web.oidc.name_claim
    actor = Actor(str(claims.get(name_claim) or claims["sub"]), get_client_address(request))
    role, lifetime = _find_role(claims, web.oidc), timedelta(hours=web.session_hours)
    try:
        session = accounts.log_in_external_user(state.database, actor, role, lifetime=lifetime)
    except accounts.AccountError as error:
        return render_login_form(request, 403, error=str(error))
    response = redirect_locally(request.session.pop("to", "/"))
    set_cookie(request, response, "session", session)
    return response


def _find_role(claims: Mapping[str, Any], oidc: OidcSettings) -> UserRole | None:
    """Return the highest role of the user's groups, whose claim is a list or a string."""
    claim = claims.get(oidc.groups_claim)
    groups = claim if isinstance(claim, list) else [claim]
    granted = {role for group, role in oidc.roles.items() if group in groups}
    return next((role for role in reversed(UserRole) if role in granted), None)


def _render_failure(request: Request, error: Exception) -> Response:
    log.warning("single sign-on failed: %.300r", error)
    message = "Single sign-on failed, and the node's log says why. Try again, or use a password."
    return render_login_form(request, 401, error=message)
