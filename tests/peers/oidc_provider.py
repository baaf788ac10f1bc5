"""A minimal OpenID Connect provider on loopback, which checks the client's secret and PKCE."""

import base64
import hashlib
import secrets
import time
from contextlib import contextmanager
from urllib.parse import urlencode

from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from joserfc import jwt
from joserfc.jwk import RSAKey

from breastcad_node.settings import WebSettings
from breastcad_node.web.http_server import run_web_server
from tests.support.environment import find_free_port

CLIENT_ID, CLIENT_SECRET = "breastcad", "client-secret"

_PUBLISHED_KEY = RSAKey.generate_key(2048, {"kid": "1"})
_CREDENTIALS = base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()


class OidcProvider:
    """`claims` are merged into each ID token, which is signed with `signing_key`."""

    def __init__(self, issuer):
        self.issuer, self.claims, self.signing_key = issuer, {}, _PUBLISHED_KEY
        self._requests_by_code = {}

    def get_metadata(self):
        return {
            "issuer": self.issuer,
            "authorization_endpoint": f"{self.issuer}/authorize",
            "token_endpoint": f"{self.issuer}/token",
            "jwks_uri": f"{self.issuer}/keys",
            "id_token_signing_alg_values_supported": ["RS256"],
        }

    def list_keys(self):
        return {"keys": [_PUBLISHED_KEY.as_dict(private=False)]}

    def show_consent_form(self):
        return HTMLResponse('<form method="post"><button name="allow" value="1">Allow</button>')

    async def authorize(self, request: Request):
        query, answer = request.query_params, {"error": "access_denied"}
        if "allow" in await request.form():
            answer = {"code": secrets.token_hex()}
            self._requests_by_code[answer["code"]] = query
        parameters = urlencode(answer | {"state": query["state"]})
        return RedirectResponse(f"{query['redirect_uri']}?{parameters}", 303)

    async def issue_token(self, request: Request):
        form = await request.form()
        query = self._requests_by_code.pop(form["code"], {})
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        is_client = request.headers["authorization"] == f"Basic {_CREDENTIALS}"
        if not is_client or query.get("code_challenge") != challenge:
            return JSONResponse({"error": "invalid_grant"}, 400)
        now = int(time.time())
        claims = {"iss": self.issuer, "sub": "1", "aud": CLIENT_ID, "nonce": query["nonce"]}
        claims |= {"iat": now, "exp": now + 600} | self.claims
        id_token = jwt.encode({"alg": "RS256", "kid": "1"}, claims, self.signing_key)
        return {"access_token": secrets.token_hex(), "token_type": "Bearer", "id_token": id_token}


@contextmanager
def run_oidc_provider():
    settings, app = WebSettings(port=find_free_port()), FastAPI(openapi_url=None)
    provider = OidcProvider(settings.url)
    app.get("/.well-known/openid-configuration")(provider.get_metadata)
    app.get("/keys")(provider.list_keys)
    app.get("/authorize")(provider.show_consent_form)
    app.post("/authorize")(provider.authorize)
    app.post("/token")(provider.issue_token)
    with run_web_server(settings, app):
        yield provider
