"""`breastcad serve`."""

from functools import partial
from typing import Annotated

import typer

from breastcad_node.cli.options import Config
from breastcad_node.jobs.states import ProcessRole
lazy from breastcad_node.analysis.tasks import load_analyzer
lazy from breastcad_node.service.runner import serve_until_signaled
lazy from breastcad_node.settings import load_settings

Roles = Annotated[
    list[ProcessRole] | None,
    typer.Option("--role", help="Run only this role. Repeat it for several.", show_default="all"),
]


def serve(config: Config = None, roles: Roles = None) -> None:
    """Receive studies over DICOM, analyse them and send the results on."""
    settings = load_settings(config)
    load = partial(load_analyzer, settings.analysis)
    serve_until_signaled(settings, load, set(roles or ProcessRole))
