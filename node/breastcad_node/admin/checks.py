"""`breastcad check`: read-only checks of what the node needs, each with its remedy."""

import errno
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

import breastcad_migrations
from breastcad.core.errors import BreastcadError
from breastcad_node.admin.accounts import FIRST_USER_COMMAND
from breastcad_node.admin.admin_tables import users
from breastcad_node.admin.display import format_count, format_gigabytes
from breastcad_node.admin.health import Health, find_nearest_directory, read_disk
from breastcad_node.admin.sockets import bind_socket, create_web_tls_context
from breastcad_node.analysis.tasks import load_analyzer
from breastcad_node.jobs.database import (
    LEASE_DURATION,
    Database,
    DatabaseError,
    resolve_database_url,
)
from breastcad_node.jobs.schema import processes
from breastcad_node.jobs.states import ProcessRole
from breastcad_node.logs import describe_error
from breastcad_node.settings import (
    ListenerSettings,
    Recipient,
    Settings,
    SettingsError,
    WebSettings,
    load_settings,
)
from breastcad_node.transport.sender import check_destination
from breastcad_node.transport.tls import create_server_context

type _Diagnosis = tuple[Health, str]


@dataclass(frozen=True)
class CheckResult:
    subject: str
    health: Health
    message: str


def run_checks(config_path: Path | None) -> Iterator[CheckResult]:
    """Load the settings in `config_path`, and yield each check's result as it completes."""
    try:
        settings = load_settings(config_path)
    except SettingsError as error:
        yield CheckResult("settings", Health.BAD, str(error))
        return
    yield CheckResult("settings", Health.GOOD, str(config_path or "the defaults, with no file"))
    destination_checks: dict[str, Callable[[Settings], _Diagnosis]] = {
        f"destination {destination.name}": partial(_check_destination, destination)
        for destination in settings.recipients
    }
    checks: dict[str, Callable[[Settings], _Diagnosis]] = {
        "data folder": _check_data_directory,
        "disk": _check_disk,
        "database": _check_database,
        "listener": _check_listener,
        "dashboard": _check_dashboard,
        "users": _check_users,
        **(destination_checks or {"destinations": _warn_of_no_destination}),
        "bundle": _check_bundle,
    }
    if settings.analysis.challenger:
        checks["challenger"] = _check_challenger
    if settings.shadow_mode:
        checks["shadow mode"] = lambda _: (Health.WARN, "it is on, so no result is sent")
    for subject, check in checks.items():
        try:
            yield CheckResult(subject, *check(settings))
        except BreastcadError as error:
            yield CheckResult(subject, Health.BAD, str(error))


def _check_data_directory(settings: Settings) -> _Diagnosis:
    directory, nearest = settings.data_dir, find_nearest_directory(settings)
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        return Health.BAD, f"{nearest} is not a directory that this user can write; see data_dir"
    if nearest != directory:
        return Health.GOOD, f"{directory} will be made at the first start"
    if directory.stat().st_mode & 0o007:
        return Health.WARN, f"other users can read it; run: chmod 700 {directory}"
    return Health.GOOD, str(directory)


def _check_disk(settings: Settings) -> _Diagnosis:
    disk = read_disk(settings)
    message = f"{format_gigabytes(disk.free_bytes)} free of {format_gigabytes(disk.total_bytes)}"
    if disk.health is not Health.GOOD:
        message += (
            f", and images are refused below {format_gigabytes(disk.reserve_bytes)}; "
            "free some space, or shorten storage.retention_days"
        )
    return disk.health, message


def _check_database(settings: Settings) -> _Diagnosis:
    url = resolve_database_url(settings)
    is_sqlite = url.drivername == "sqlite"
    name = url.database if is_sqlite else f"{url.database} on {url.host}"
    revision = None
    if not is_sqlite or os.access(str(name), os.F_OK):
        try:
            with _connect(settings) as (_, connection):
                revision = MigrationContext.configure(connection).get_current_revision()
        except DatabaseError as error:
            return Health.BAD, f"{error}; see database_url, and that the database exists"
    scripts = ScriptDirectory(breastcad_migrations.__path__[0])
    latest, *earlier = (script.revision for script in scripts.walk_revisions())
    diagnoses: dict[str | None, _Diagnosis] = {
        None: (Health.GOOD, f"{name} will be set up at the first start"),
        latest: (Health.GOOD, f"{name} is up to date"),
        **dict.fromkeys(earlier, (Health.WARN, f"back {name} up: the next start upgrades it")),
    }
    unknown = Health.BAD, f"{name} is from a later breastcad; upgrade, or restore a backup"
    return diagnoses.get(revision, unknown)


def _check_listener(settings: Settings) -> _Diagnosis:
    listener = settings.listener
    if listener.tls:
        create_server_context(listener.tls)
    sender_count = len(listener.allowed_senders)
    senders = format_count(sender_count, "allowed sender") if sender_count else "this machine alone"
    return _find_port_problem(settings, ProcessRole.LISTENER, listener) or (
        Health.GOOD,
        f"{listener.ae_title} on {listener.host} port {listener.port}, for {senders}",
    )


def _check_dashboard(settings: Settings) -> _Diagnosis:
    create_web_tls_context(settings.web)
    problem = _find_port_problem(settings, ProcessRole.WEB, settings.web)
    return problem or (Health.GOOD, settings.web.url)


def _find_port_problem(
    settings: Settings, role: ProcessRole, section: ListenerSettings | WebSettings
) -> _Diagnosis | None:
    try:
        bind_socket(section.host, section.port).close()
    except OSError as error:
        problem = f"cannot listen on {section.host} port {section.port}: {describe_error(error)}"
        if error.errno == errno.EACCES:
            return Health.WARN, f"{problem}; the service needs CAP_NET_BIND_SERVICE"
        if error.errno != errno.EADDRINUSE or not _is_running_locally(settings, role):
            return Health.BAD, f"{problem}; change {role}.host or {role}.port"
    return None


def _is_running_locally(settings: Settings, role: ProcessRole) -> bool:
    with suppress(BreastcadError), _connect(settings) as (database, connection):
        is_alive = sa.exists().where(
            processes.c.role == role,
            processes.c.host == socket.gethostname(),
            processes.c.seen_at > database.now() - LEASE_DURATION,
        )
        return bool(connection.scalar(sa.select(is_alive)))
    return False


def _check_users(settings: Settings) -> _Diagnosis:
    if settings.web.oidc:
        return Health.GOOD, f"single sign-on by {settings.web.oidc.issuer}"
    # Only a count, which also works on a database that awaits its upgrade.
    with suppress(BreastcadError), _connect(settings) as (_, connection):
        if user_count := connection.scalar(sa.select(sa.func.count()).select_from(users)):
            return Health.GOOD, f"{format_count(user_count, 'user')} can log in"
    return Health.WARN, f"nobody can log in yet; run: {FIRST_USER_COMMAND}"


def _check_destination(destination: Recipient, settings: Settings) -> _Diagnosis:
    if error := check_destination(destination, settings):
        return Health.BAD, error
    return Health.GOOD, f"{destination.address} answers"


def _warn_of_no_destination(_settings: Settings) -> _Diagnosis:
    return Health.WARN, "results are sent nowhere; add your PACS under [[destinations]]"


def _check_bundle(settings: Settings) -> _Diagnosis:
    return Health.GOOD, f"{load_analyzer(settings.analysis).bundle} is intact"


def _check_challenger(settings: Settings) -> _Diagnosis:
    analysis = settings.analysis.model_copy(update={"bundle": settings.analysis.challenger})
    return _check_bundle(settings.model_copy(update={"analysis": analysis}))


@contextmanager
def _connect(settings: Settings) -> Iterator[tuple[Database, sa.Connection]]:
    with closing(Database.open_existing(settings)) as database, database.read() as connection:
        yield database, connection
