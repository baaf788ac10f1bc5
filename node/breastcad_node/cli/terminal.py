"""What the admin commands share: their `AdminService`, and printing."""

import gc
import getpass
import os
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

import typer
lazy from pydantic_core import to_json

from breastcad.core.errors import BreastcadError
from breastcad_node.admin.display import format_local_time
from breastcad_node.admin.roles import UserRole
lazy from breastcad_node.admin.admin_service import AdminService
lazy from breastcad_node.admin.audit import Actor
lazy from breastcad_node.jobs.database import Database
lazy from breastcad_node.settings import load_settings
lazy from breastcad_node.storage.spool import Spool

_HEALTH_STYLES = {
    "good": ("ok", "green"),
    "idle": ("ok", "green"),
    "warn": ("note", "yellow"),
    "bad": ("FIX", "red"),
}


@contextmanager
def open_admin_service(config_path: Path | None, *, create: bool = False) -> Iterator[AdminService]:
    """Connect to the node of `config_path`, creating its storage first if `create` is true.

    Access to the database replaces a login. The audit trail records the system account's name.
    """
    with _suspend_garbage_collection():
        settings = load_settings(config_path)
        if create:
            with report_write_errors(settings.data_dir):
                Spool(settings.data_dir).create()
        database = Database.open(settings) if create else Database.open_existing(settings)
        account_name = os.environ.get("SUDO_USER") or getpass.getuser()
        actor = Actor(account_name, f"terminal on {socket.gethostname()}")
        admin = AdminService(settings, database, actor, UserRole.ADMIN)
    with closing(database):
        yield admin


@contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Scanning the libraries' objects, on import and at exit, takes a third of a command's time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to a `BreastcadError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise BreastcadError(f"cannot write {path}: {error.strerror}") from error


def print_json(value: object) -> None:
    """Print `value`, which may hold dataclasses, paths and times, as JSON."""
    typer.echo(to_json(value, indent=2))


def print_health(health: str, subject: str, message: str) -> None:
    """Print one line of `check` or `status`. `health` is a value of `Health`."""
    label, color = _HEALTH_STYLES[health]
    typer.echo(f"{typer.style(f'{label:4}', fg=color)}  {subject + ':':18} {message}")


def print_table(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Print `rows` in aligned columns, without wrapping, so that `grep` matches a whole row."""
    lines = [*([headings] if headings else []), *([*map(_format_cell, row)] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        text = "  ".join(map(str.ljust, line, widths, strict=True)).rstrip()
        typer.secho(text, bold=line is headings or None)


def _format_cell(value: object) -> str:
    match value:
        case datetime():
            return format_local_time(value)
        case list():
            return ", ".join(value)
    return "" if value is None else str(value)
