"""`breastcad demo`."""

from pathlib import Path
from typing import Annotated

import typer

lazy from breastcad_node.demo.round_trip import run_demo
lazy from breastcad_node.logs import configure_logging


def demo(
    output_directory: Annotated[
        Path,
        typer.Option("--out", file_okay=False, help="Where the pictures and DICOM results go."),
    ] = Path("demo-output"),
) -> None:
    """Push a simulated exam and a breast CT through the node to a small PACS."""
    configure_logging(level="WARNING")
    run_demo(output_directory)
