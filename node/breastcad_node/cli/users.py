"""`breastcad users` and `breastcad audit`."""

import sys
from typing import Annotated

import typer

from breastcad_node.admin.roles import UserRole
from breastcad_node.cli.options import AsJson, Config
from breastcad_node.cli.terminal import open_admin_service, print_json, print_table
from breastcad_node.jobs.states import MAX_JOB_ID
lazy from breastcad_node.admin import accounts
lazy from breastcad_node.admin.audit import AuditFilter

commands = typer.Typer(no_args_is_help=True, help="Manage who may use the dashboard and the API.")

_ROLE_HELP = "A viewer reads, an operator also acts on jobs, and an admin also deletes and audits."

UserName = Annotated[str, typer.Argument(help="The user's name.")]


@commands.command("add")
def add_user(
    name: UserName,
    role: Annotated[UserRole, typer.Option(help=_ROLE_HELP)] = UserRole.ADMIN,
    config: Config = None,
) -> None:
    """Make a user. The password is asked for, or read from a pipe."""
    with open_admin_service(config, create=True) as admin:
        accounts.add_user(admin.database, name, _read_password(), actor=admin.actor, role=role)
    typer.echo(f"{name} can log in as {role} at {admin.settings.web.url} while the node runs.")


@commands.command("password")
def set_password(name: UserName, config: Config = None) -> None:
    """Change a user's password, and end their sessions and token."""
    with open_admin_service(config) as admin:
        accounts.set_password(admin.database, name, _read_password(), actor=admin.actor)
    typer.echo(f"{name} has a new password.")


@commands.command("role")
def set_role(
    name: UserName,
    role: Annotated[UserRole, typer.Argument(help=_ROLE_HELP)],
    config: Config = None,
) -> None:
    """Change a user's role. It applies at once, to their sessions and token too."""
    with open_admin_service(config) as admin:
        accounts.set_role(admin.database, name, role, actor=admin.actor)
    typer.echo(f"{name} now has the role {role}.")


@commands.command("token")
def create_token(name: UserName, config: Config = None) -> None:
    """Print a token with which scripts use the API as this user. It replaces their last."""
    with open_admin_service(config) as admin:
        typer.echo(accounts.create_token(admin.database, name, actor=admin.actor))


@commands.command("remove")
def remove_user(name: UserName, config: Config = None) -> None:
    """Remove a user, with their sessions and token."""
    with open_admin_service(config) as admin:
        accounts.remove_user(admin.database, name, actor=admin.actor)
    typer.echo(f"{name} can no longer log in.")


@commands.command("list")
def list_users(config: Config = None, as_json: AsJson = False) -> None:
    """List the users."""
    with open_admin_service(config) as admin:
        users = accounts.list_users(admin.database)
    if as_json:
        print_json(users)
    else:
        rows = (
            (user.name, user.role, user.created_at, "yes" if user.has_token else "no")
            for user in users
        )
        print_table(("User", "Role", "Made", "Token"), rows)


def show_audit_trail(
    config: Config = None,
    user: Annotated[str | None, typer.Option(help="Only what this user did.")] = None,
    job: Annotated[
        int | None, typer.Option(min=1, max=MAX_JOB_ID, help="Only what concerns this job's study.")
    ] = None,
    study: Annotated[
        str | None, typer.Option(metavar="UID", help="Only this study, even if it was deleted.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=MAX_JOB_ID, help="At most this many.")] = 50,
    as_json: AsJson = False,
) -> None:
    """Show who viewed or changed what, newest first."""
    with open_admin_service(config) as admin:
        audit_filter = AuditFilter(user=user, job=job, study=study)
        entries = admin.list_audit_entries(audit_filter, limit=limit)
    if as_json:
        print_json(entries)
    else:
        rows = (
            (entry.at, entry.user_name, entry.origin, entry.act, entry.job_id, entry.detail)
            for entry in entries
        )
        print_table(("When", "User", "From", "Act", "Job", "Detail"), rows)


def _read_password() -> str:
    if sys.stdin.isatty():
        return typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    return sys.stdin.readline().rstrip("\r\n")
