"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_CONFIG = Path("breastcad.toml")


def _apply_default_config(path: Path | None) -> Path | None:
    return path or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)


Config = Annotated[
    Path | None,
    typer.Option(
        envvar="BREASTCAD_CONFIG",
        metavar="FILE",
        callback=_apply_default_config,
        help="The node's settings, in TOML.",
        show_default=f"./{DEFAULT_CONFIG}, if it is there",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
