"""Settings and a user for the demo's node, which is kept so that its dashboard can be opened."""

import getpass
import secrets
import shlex
import shutil
import sys
from contextlib import closing, suppress
from pathlib import Path

from breastcad_node.admin.accounts import add_user
from breastcad_node.admin.audit import Actor
from breastcad_node.demo.peers import HOST, find_free_ports
from breastcad_node.jobs.database import Database
from breastcad_node.reporting.outcome import DEFAULT_FORMATS, ResultFormat
from breastcad_node.settings import Destination, ListenerSettings, Settings, WebSettings

USER_NAME = "demo"
CONFIG_NAME = "breastcad.toml"


def create_node_settings(directory: Path, pacs_port: int) -> Settings:
    """Reset the node in `directory`, and return settings that deliver to `pacs_port`.

    The settings ignore BREASTCAD_* variables, which may belong to a real node.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(directory / "data")
    dicom_port, web_port = find_free_ports()
    (directory / CONFIG_NAME).write_text(
        "# The demo's node, without its PACS. The next demo replaces this directory.\n"
        f"listener.port = {dicom_port}\nweb.port = {web_port}\n"
    )
    formats = DEFAULT_FORMATS | {ResultFormat.PICTURE}
    return Settings.model_construct(
        data_dir=directory.absolute() / "data",
        listener=ListenerSettings(port=dicom_port, quiet_seconds=0),
        web=WebSettings(port=web_port),
        destinations=(
            Destination(name="pacs", ae_title="PACS", host=HOST, port=pacs_port, formats=formats),
        ),
    )


def create_demo_user(directory: Path, settings: Settings) -> str:
    """Create a user with a random password, and return the instructions for logging in."""
    password = secrets.token_hex(8)
    with closing(Database.open_existing(settings)) as database:
        add_user(database, USER_NAME, password, actor=Actor(getpass.getuser(), "the demo"))
    command = shlex.join([sys.argv[0], "serve", "--config", str(directory / CONFIG_NAME)])
    login = f"log in as {USER_NAME}, password {password}"
    return f"  {command}\nThen open {settings.web.url} and {login}"
