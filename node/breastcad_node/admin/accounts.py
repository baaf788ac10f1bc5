"""User accounts: passwords, browser sessions and API tokens."""

import hashlib
import logging
import re
import secrets
import threading
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa
from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from breastcad.core.errors import BreastcadError
from breastcad_node.admin.admin_tables import credentials, users
from breastcad_node.admin.audit import Actor, AuditAction, count_recent_entries, record_action
from breastcad_node.admin.roles import UserRole
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.text import sanitize_text

log = logging.getLogger(__name__)

FIRST_USER_COMMAND = "breastcad users add NAME --config FILE"
MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 10, 256
# Failed logins allowed from one address within the window: for one name, and for all names.
MAX_FAILURES_PER_NAME, MAX_FAILURES_PER_ADDRESS = 10, 100
FAILURE_WINDOW_MINUTES = 5

# No local name has a colon, so the identity provider cannot take over a local account.
EXTERNAL_PREFIX = "sso:"

_NAME_PATTERN = re.compile(r"\w[\w.@-]{0,63}")
_HASHER = PasswordHasher()
# A hash takes 64 MB, and concurrent attempts would bypass the failure count.
_LOGIN_LOCK = threading.Lock()


class AccountError(BreastcadError):
    """A user name or password is invalid."""


class LoginRateLimitError(AccountError):
    """Too many logins have failed recently."""


@dataclass(frozen=True)
class User:
    name: str
    created_at: datetime
    has_token: bool
    role: UserRole


def list_users(database: Database) -> list[User]:
    """Return every user, ordered by name."""
    return _read_users(database, sa.true())


def warn_if_no_users(database: Database) -> None:
    """Log the command that creates the first user, if there is none."""
    if not list_users(database):
        log.warning("the dashboard has no user yet; make one with: %s", FIRST_USER_COMMAND)


def add_user(
    database: Database, name: str, password: str, *, actor: Actor, role: UserRole = UserRole.ADMIN
) -> None:
    """Create the user `name`. Raises `AccountError` if it exists or a value is invalid."""
    if not _NAME_PATTERN.fullmatch(name):
        raise AccountError(f"name must be up to 64 letters, digits and . _ - @, not {name!r}")
    row = {"name": name, "password_hash": _hash_password(password), "created_at": database.now()}
    insert = database.build_insert(users).values(role=role, **row).on_conflict_do_nothing()
    with database.write() as connection:
        if not connection.scalar(insert.returning(users.c.name)):
            raise AccountError(f"there is a user {name} already")
    record_action(database, actor, AuditAction.ADD_USER, detail=f"{name}, {role}")


def set_role(database: Database, name: str, role: UserRole, *, actor: Actor) -> None:
    """Change the role of the user `name`. Its sessions and token have the new role at once."""
    _require_local_account(name)
    with database.write() as connection:
        _lock_user(connection, name)
        connection.execute(users.update().where(users.c.name == name).values(role=role))
    record_action(database, actor, AuditAction.SET_ROLE, detail=f"{name}, {role}")


def set_password(database: Database, name: str, password: str, *, actor: Actor) -> None:
    """Change a password, and revoke the sessions and token that may have leaked with the old."""
    _require_local_account(name)
    update = users.update().values(password_hash=_hash_password(password))
    with database.write() as connection:
        _lock_user(connection, name)
        connection.execute(update.where(users.c.name == name))
        connection.execute(credentials.delete().where(credentials.c.user_name == name))
    record_action(database, actor, AuditAction.SET_PASSWORD, detail=name)


def remove_user(database: Database, name: str, *, actor: Actor) -> None:
    """Delete the user `name`, with its sessions and token."""
    with database.write() as connection:
        _lock_user(connection, name)
        connection.execute(users.delete().where(users.c.name == name))
    record_action(database, actor, AuditAction.REMOVE_USER, detail=name)


def create_token(database: Database, name: str, *, actor: Actor) -> str:
    """Return a new API token for the user `name`, and revoke the previous one."""
    _require_local_account(name)
    with database.write() as connection:
        _lock_user(connection, name)
        connection.execute(credentials.delete().where(_is_token_of(name)))
        token = _issue_credential(connection, name, expires_at=None)
    record_action(database, actor, AuditAction.NEW_TOKEN, detail=name)
    return token


def log_in(database: Database, actor: Actor, password: str, *, lifetime: timedelta) -> str:
    """Verify the `password` of `actor`, and return the secret of a session valid for `lifetime`."""
    with _LOGIN_LOCK:
        _verify_login(database, actor, password)
    return _start_session(database, actor, lifetime)


def log_in_external_user(
    database: Database, actor: Actor, role: UserRole | None, *, lifetime: timedelta
) -> str:
    """Return a session secret for an `actor` whom the identity provider has authenticated.

    The account is created or updated with `role`. If that is None, the account is removed with its
    sessions, and `AccountError` is raised.
    """
    actor = Actor(EXTERNAL_PREFIX + sanitize_text(actor.name, max_length=200), actor.origin)
    row = {"name": actor.name, "password_hash": "", "created_at": database.now(), "role": role}
    upsert = database.build_insert(users).values(row)
    upsert = upsert.on_conflict_do_update(index_elements=["name"], set_={"role": role})
    with database.write() as connection:
        connection.execute(upsert if role else users.delete().where(users.c.name == actor.name))
    if not role:
        record_action(database, actor, AuditAction.REFUSED, detail="log in: no group has a role")
        raise AccountError("You are in no group that has a role on this node.")
    return _start_session(database, actor, lifetime)


def log_out(database: Database, actor: Actor, secret: str) -> None:
    """Revoke the session that `secret` identifies."""
    is_session = credentials.c.digest == _compute_digest(secret)
    with database.write() as connection:
        connection.execute(credentials.delete().where(is_session))
    record_action(database, actor, AuditAction.LOG_OUT)


def authenticate_token(database: Database, secret: str) -> User | None:
    """Return the user whose unexpired session or API token is `secret`."""
    expires_at = credentials.c.expires_at
    query = sa.select(credentials.c.user_name).where(
        credentials.c.digest == _compute_digest(secret),
        expires_at.is_(None) | (expires_at > database.now()),
    )
    return next(iter(_read_users(database, users.c.name.in_(query))), None)


def _start_session(database: Database, actor: Actor, lifetime: timedelta) -> str:
    record_action(database, actor, AuditAction.LOG_IN)
    with database.write() as connection:
        now = database.now()
        connection.execute(credentials.delete().where(credentials.c.expires_at <= now))
        return _issue_credential(connection, actor.name, expires_at=now + lifetime)


def _require_local_account(name: str) -> None:
    """A password or token would outlive the user's account at the identity provider."""
    if name.startswith(EXTERNAL_PREFIX):
        raise AccountError(f"{name} logs in by single sign-on, so the provider manages that user")


def _read_users(database: Database, condition: sa.ColumnElement[bool]) -> list[User]:
    has_token = sa.exists().where(_is_token_of(users.c.name)).label("has_token")
    query = sa.select(users, has_token).where(condition).order_by(users.c.name)
    with database.read() as connection:
        return [
            User(row.name, row.created_at, row.has_token, UserRole(row.role))
            for row in connection.execute(query)
        ]


def _verify_login(database: Database, actor: Actor, password: str) -> None:
    with database.read() as connection:
        hashes = dict(connection.execute(sa.select(users.c.name, users.c.password_hash)).all())
    # An unknown name may be a password typed into the wrong field, so only one byte of its digest
    # is recorded. That still gives it its own limit, which hides whether the name exists.
    name, detail = actor.name, None
    if name not in hashes:
        name, detail = "(unknown)", f"name digest {_compute_digest(name)[:2]}"
    by_address = {"act": AuditAction.FAILED_LOGIN, "origin": actor.origin}
    by_name = {**by_address, "user_name": name, "detail": detail}
    window = timedelta(minutes=FAILURE_WINDOW_MINUTES)
    if (
        count_recent_entries(database, by_name, window) >= MAX_FAILURES_PER_NAME
        or count_recent_entries(database, by_address, window) >= MAX_FAILURES_PER_ADDRESS
    ):
        raise LoginRateLimitError(f"Too many failed logins. Wait {FAILURE_WINDOW_MINUTES} minutes.")
    if not _verify_password(hashes.get(actor.name), password):
        record_action(database, Actor(name, actor.origin), AuditAction.FAILED_LOGIN, detail=detail)
        raise AccountError("The name or the password is wrong.")


def _hash_password(password: str) -> str:
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise AccountError(
            f"password must have {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters, "
            f"not {len(password)}"
        )
    return _HASHER.hash(password)


def _verify_password(password_hash: str | None, password: str) -> bool:
    if not password_hash:
        _HASHER.hash(password)  # equal timing, so that the response does not reveal the name
        return False
    try:
        return _HASHER.verify(password_hash, password)
    except VerificationError:
        return False


def _lock_user(connection: sa.Connection, name: str) -> None:
    if not connection.scalar(sa.select(users.c.name).where(users.c.name == name).with_for_update()):
        raise AccountError(f"there is no user {name}")


def _is_token_of(name: str | sa.Column[str]) -> sa.ColumnElement[bool]:
    return (credentials.c.user_name == name) & credentials.c.expires_at.is_(None)


def _issue_credential(connection: sa.Connection, name: str, *, expires_at: datetime | None) -> str:
    secret = secrets.token_urlsafe(32)
    row = {"digest": _compute_digest(secret), "user_name": name, "expires_at": expires_at}
    connection.execute(credentials.insert(), row)
    return secret


def _compute_digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
