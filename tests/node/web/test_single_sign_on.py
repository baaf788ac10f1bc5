"""Single sign-on against an OpenID Connect provider on loopback."""

import re

import httpx
import pytest
from joserfc.jwk import RSAKey
from playwright.sync_api import expect
from pydantic import ValidationError

from breastcad_node.admin import accounts
from breastcad_node.settings.oidc import OidcSettings
from tests.peers.oidc_provider import CLIENT_ID, CLIENT_SECRET, run_oidc_provider
from tests.support.admin_table import SQLITE_ONLY
from tests.support.browser import NARROW_VIEWPORT, press_enter_on
from tests.support.environment import find_free_port
from tests.support.web_client import INSTALLER, NAME, PASSWORD, open_web_client


@pytest.fixture
def provider():
    with run_oidc_provider() as provider:
        set_groups(provider, ["readers"])
        yield provider


@pytest.fixture
def client(job_table, provider):
    oidc = build_oidc(provider.issuer)
    with open_web_client(job_table.settings, job_table.database, oidc=oidc) as client:
        yield client


def build_oidc(issuer):
    roles = {"readers": "viewer", "pacs-team": "operator"}
    return OidcSettings(
        issuer=issuer, client_id=CLIENT_ID, client_secret=CLIENT_SECRET, roles=roles
    )


def set_groups(provider, groups):
    provider.claims = {"preferred_username": NAME, "groups": groups}


def authorize(client, path="/login/sso", *, button="allow"):
    """Press `button` at the provider, and return the callback URL to which it redirects."""
    authorization_url = client.get(path).headers["location"]
    return httpx.post(authorization_url, data={button: "1"}, trust_env=False).headers["location"]


def test_the_role_follows_the_groups_at_each_login(job_table, client, provider):
    accounts.add_user(job_table.database, NAME, PASSWORD, actor=INSTALLER)
    set_groups(provider, ["other", "readers", "pacs-team"])
    response = client.get(authorize(client, "/login/sso?to=/monitoring"))
    assert response.headers["location"] == "/monitoring"
    assert client.submit("/api/pause").status_code == 200
    assert client.get("/audit").status_code == 403

    set_groups(provider, "readers")
    assert client.get(authorize(client, "/login/sso?to=//example.org")).headers["location"] == "/"
    assert client.submit("/api/resume").status_code == 403
    roles = {user.name: user.role for user in accounts.list_users(job_table.database)}
    assert roles == {f"sso:{NAME}": "viewer", NAME: "admin"}
    assert client.log_in(f"sso:{NAME}", "").status_code == 401
    with pytest.raises(accounts.AccountError, match="single sign-on"):
        accounts.create_token(job_table.database, f"sso:{NAME}", actor=INSTALLER)

    set_groups(provider, ["other"])
    assert "no group that has a role" in client.get(authorize(client)).text
    assert client.get("/api/jobs").status_code == 401


@SQLITE_ONLY
def test_an_incomplete_flow_starts_no_session(client):
    assert "Single sign-on failed" in client.get(authorize(client, button="deny")).text
    callback_url = authorize(client)
    assert client.get(re.sub("state=[^&]*", "state=other", callback_url)).status_code == 401
    client.cookies.clear()
    assert client.get(callback_url).status_code == 401
    assert client.get("/api/jobs").status_code == 401


@SQLITE_ONLY
def test_an_invalid_id_token_starts_no_session(client, provider):
    for claims in ({"iss": "https://example.org"}, {"aud": "other"}, {"nonce": "old"}, {"exp": 1}):
        set_groups(provider, ["readers"])
        provider.claims |= claims
        assert client.get(authorize(client)).status_code == 401, claims
    set_groups(provider, ["readers"])
    provider.signing_key = RSAKey.generate_key(2048)
    assert client.get(authorize(client)).status_code == 401
    assert client.get("/api/jobs").status_code == 401


@SQLITE_ONLY
def test_passwords_work_while_the_provider_is_down(job_table):
    accounts.add_user(job_table.database, NAME, PASSWORD, actor=INSTALLER)
    oidc = build_oidc(f"http://127.0.0.1:{find_free_port()}")
    with open_web_client(job_table.settings, job_table.database, oidc=oidc) as client:
        assert "Single sign-on failed" in client.get("/login/sso").text
        assert client.log_in().status_code == 303


@SQLITE_ONLY
def test_login_by_keyboard_in_a_narrow_window(browser, client):
    with browser.new_context(base_url=str(client.base_url), viewport=NARROW_VIEWPORT) as context:
        page = context.new_page()
        page.goto("/?state=failed")
        press_enter_on(page, page.get_by_role("link", name="single sign-on"))
        press_enter_on(page, page.get_by_role("button", name="Allow"))
        expect(page.get_by_role("button", name=f"Log out sso:{NAME}")).to_be_visible()
        expect(page.get_by_label("State")).to_have_value("failed")


def test_a_remote_issuer_must_use_https():
    with pytest.raises(ValidationError, match="must use https"):
        build_oidc("http://login.example.org")
