import re
import ssl
import subprocess
from ipaddress import ip_network

import pytest
import sqlalchemy as sa
from pydantic import ValidationError

from breastcad_node.admin import accounts, audit
from breastcad_node.admin.admin_tables import credentials
from breastcad_node.admin.admin_tables import users as users_table
from breastcad_node.admin.audit import AuditFilter
from breastcad_node.admin.roles import UserRole
from breastcad_node.settings import WebSettings
from breastcad_node.web import api, login, monitoring, pages
from tests.support.admin_table import SQLITE_ONLY
from tests.support.environment import find_program
from tests.support.web_client import (
    INSTALLER,
    NAME,
    PASSWORD,
    open_logged_in_client,
    open_web_client,
)

_EXAMPLES = {"job_id": 1, "action": "cancel", "name": "pacs"}
PROTECTED_ROUTES = [
    (method, route.path.format(**_EXAMPLES))
    for router in (api.router, pages.router, monitoring.router, login.router)
    for route in router.routes
    for method in route.methods
    if route.path != "/login"
]


@pytest.fixture
def client(job_table):
    accounts.add_user(job_table.database, NAME, PASSWORD, actor=INSTALLER)
    with open_web_client(job_table.settings, job_table.database) as client:
        yield client


def list_audit_actions(job_table):
    trail = audit.list_entries(job_table.database, AuditFilter(), limit=100)
    return [(entry.user_name, entry.act) for entry in reversed(trail)]


@SQLITE_ONLY
def test_without_a_login_only_health_and_metrics_answer(job_table, client):
    job_table.add_study("SIM-PRIVATE", "PRIVATE^Name")
    for headers in ({}, {"Authorization": "Bearer made-up"}):
        for method, path in PROTECTED_ROUTES:
            response = client.request(method, path, headers=headers)
            assert response.status_code == (401 if path.startswith("/api") else 303), path
            assert response.headers.get("location", "/login").startswith("/login")
    for path in ("/healthz", "/metrics", "/login"):
        assert "PRIVATE" not in client.get(path).raise_for_status().text
    assert job_table.list_states() == ["receiving"]


@SQLITE_ONLY
def test_a_fresh_node_says_how_to_make_a_user(job_table):
    with open_web_client(job_table.settings, job_table.database) as client:
        assert "breastcad users add" in client.get("/", follow_redirects=True).text
        assert client.log_in("admin", "admin").status_code == 401
        accounts.add_user(job_table.database, NAME, PASSWORD, actor=INSTALLER)
        assert "breastcad users add" not in client.get("/login").text


@SQLITE_ONLY
def test_no_form_works_without_its_own_token(job_table, client):
    job_table.add_study()
    before_login = re.search(r'name="csrf" value="(\w+)"', client.get("/login").text)[1]
    assert client.post("/login", data={"username": NAME, "password": PASSWORD}).status_code == 403
    client.log_in()
    for path in (path for method, path in PROTECTED_ROUTES if method == "POST"):
        for form in ({}, {"csrf": before_login}, {"csrf": "ü"}):
            assert client.post(path, data=form).status_code == 403, path
    assert client.post("/login", data={"username": "x" * 20_000}).status_code == 413
    assert job_table.list_states() == ["receiving"]
    client.submit("/jobs/1/cancel")
    assert job_table.list_states() == ["cancelled"]


def test_every_way_in_which_a_session_ends(job_table, client):
    for end in (
        lambda: client.submit("/logout"),
        lambda: job_table.advance_clock(8 * 3600),
        lambda: accounts.set_password(job_table.database, NAME, PASSWORD, actor=INSTALLER),
        lambda: accounts.remove_user(job_table.database, NAME, actor=INSTALLER),
    ):
        session = {"Cookie": client.log_in().headers["set-cookie"].partition(";")[0]}
        assert client.get("/api/jobs", headers=session).status_code == 200
        end()
        assert client.get("/api/jobs", headers=session).status_code == 401
        assert "session has ended" in client.get("/login", headers=session).text


def test_a_token_replaces_the_last_and_no_secret_is_stored(job_table, client):
    old, new = (accounts.create_token(job_table.database, NAME, actor=INSTALLER) for _ in range(2))
    job_table.advance_clock(10**8)
    responses = (
        client.post("/api/pause", headers={"Authorization": f"Bearer {t}"}) for t in (old, new)
    )
    assert [response.status_code for response in responses] == [401, 200]
    with job_table.database.read() as connection:
        stored = str(connection.execute(sa.select(users_table.join(credentials))).all())
    assert "$argon2id$" in stored
    assert PASSWORD not in stored
    assert new not in stored


def test_failed_logins_lock_one_name_and_then_the_address(job_table, client, monkeypatch):
    monkeypatch.setattr(accounts, "MAX_FAILURES_PER_NAME", 2)
    monkeypatch.setattr(accounts, "MAX_FAILURES_PER_ADDRESS", 5)
    accounts.add_user(job_table.database, "other", PASSWORD, actor=INSTALLER)
    for name in (NAME, f"{PASSWORD}\0"):
        for index, expected_code in enumerate((401, 401, 429)):
            client.headers["X-Forwarded-For"] = f"192.0.2.{index}"
            assert client.log_in(name, "wrong").status_code == expected_code
    assert client.log_in().status_code == 429
    assert client.log_in("other").status_code == 303
    assert client.log_in("nobody").status_code == 401
    assert client.log_in("other").status_code == 429
    job_table.advance_clock(301)
    assert client.log_in().status_code == 303
    assert list_audit_actions(job_table)[2:] == [
        *[(NAME, "failed login")] * 2,
        *[("(unknown)", "failed login")] * 2,
        ("other", "log in"),
        ("(unknown)", "failed login"),
        (NAME, "log in"),
    ]


@SQLITE_ONLY
def test_login_returns_to_the_page_asked_for_and_to_no_other_site(client):
    asked = client.get("/?state=failed").headers["location"]
    for address, goes_to in {
        asked: "/?state=failed",
        "/login?to=//example.org": "/",
        "/login?to=/%5Cexample.org": "/",
        "/login?to=https://example.org": "/",
    }.items():
        assert client.log_in(address=address).headers["location"] == goes_to


@SQLITE_ONLY
def test_https(job_table, tmp_path):
    files = {"certificate": tmp_path / "web.pem", "key": tmp_path / "web.key"}
    request = "req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=node"
    names = "-addext subjectAltName=IP:127.0.0.1 -out web.pem -keyout web.key"
    subprocess.run(
        [find_program("openssl"), *request.split(), *names.split()], cwd=tmp_path, check=True
    )
    accounts.add_user(job_table.database, NAME, PASSWORD, actor=INSTALLER)
    trust = ssl.create_default_context(cafile=files["certificate"])
    with open_web_client(job_table.settings, job_table.database, verify=trust, **files) as client:
        assert {"Secure", "HttpOnly"} < set(client.log_in().headers["set-cookie"].split("; "))
        assert client.get("/").status_code == 200


@SQLITE_ONLY
def test_a_named_proxy_says_who_is_asking(job_table):
    accounts.add_user(job_table.database, NAME, PASSWORD, actor=INSTALLER)
    with open_web_client(
        job_table.settings, job_table.database, proxy=ip_network("127.0.0.1")
    ) as client:
        client.headers["X-Forwarded-For"] = "192.0.2.7"
        client.log_in()
    assert audit.list_entries(job_table.database, AuditFilter(), limit=1)[0].origin == "192.0.2.7"


def test_listening_widely_in_the_clear_must_be_asked_for():
    with pytest.raises(ValidationError, match="needs a certificate"):
        WebSettings(host="0.0.0.0")
    assert WebSettings(host="0.0.0.0", plain_http=True).url == "http://localhost:8080"


@SQLITE_ONLY
def test_pages_are_neither_cached_nor_framed(job_table):
    with open_logged_in_client(job_table.settings, job_table.database) as client:
        headers = client.get("/").headers
    assert headers["cache-control"] == "no-store"
    assert "frame-ancestors 'none'" in headers["content-security-policy"]


@SQLITE_ONLY
@pytest.mark.parametrize("role", UserRole)
def test_roles_hold_for_pages_the_api_and_tokens(job_table, client, role):
    job_table.finish_analysis()
    token = accounts.create_token(job_table.database, NAME, actor=INSTALLER)
    client.log_in()
    accounts.set_role(job_table.database, NAME, role, actor=INSTALLER)
    required_roles = {
        ("GET", "/jobs/1"): UserRole.VIEWER,
        ("GET", "/monitoring"): UserRole.VIEWER,
        ("GET", "/audit"): UserRole.ADMIN,
        ("POST", "/jobs/1/delete"): UserRole.ADMIN,
        ("POST", "/monitoring/reset-baseline"): UserRole.ADMIN,
        ("POST", "/pause"): UserRole.OPERATOR,
        ("POST", "/resume"): UserRole.OPERATOR,
        ("POST", "/destinations/pacs/send-now"): UserRole.OPERATOR,
        **{
            ("POST", f"/jobs/1/{action}"): UserRole.OPERATOR
            for action in ("retry", "resend", "analyse-now", "cancel", "leave-out")
        },
    }
    page = client.get("/jobs/1").text
    assert ("Retry" in page, "Delete data" in page) == (role != "viewer", role == "admin")
    for (method, path), required_role in required_roles.items():
        request = client.get if method == "GET" else client.submit
        bearer = {"Authorization": f"Bearer {token}"}
        responses = (
            request(path),
            request(f"/api{path}"),
            client.request(method, f"/api{path}", headers=bearer),
        )
        is_denied = list(UserRole).index(role) < list(UserRole).index(required_role)
        assert [response.status_code == 403 for response in responses] == [is_denied] * 3, path
    assert bool(job_table.get_job(1).removed_at) == (role == "admin")
    assert ((NAME, "delete") in list_audit_actions(job_table)) == (role == "admin")
