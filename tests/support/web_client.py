"""The web port on a real socket, and a client that fills in its forms."""

import re
from contextlib import contextmanager

import httpx

from breastcad_node.admin import accounts
from breastcad_node.admin.audit import Actor
from breastcad_node.web.app import create_app
from breastcad_node.web.http_server import run_web_server
from tests.support.environment import find_free_port

NAME, PASSWORD = "tester", "a long password"
INSTALLER = Actor("installer", "terminal")


class WebClient(httpx.Client):
    def submit(self, address, *, page="/", **fields):
        """Post as a form on `page` would."""
        token = re.search(r'name="csrf" value="(\w+)"', self.get(page).text)[1]
        return self.post(address, data={"csrf": token, **fields})

    def log_in(self, name=NAME, password=PASSWORD, address="/login"):
        return self.submit(address, page="/login", username=name, password=password)


@contextmanager
def open_web_client(settings, database, *, verify=False, **changes):
    web = settings.web.model_copy(update={"port": find_free_port(), **changes})
    app = create_app(settings.model_copy(update={"web": web}), database, list_failing_tasks=list)
    with (
        run_web_server(web, app),
        WebClient(base_url=web.url, trust_env=False, timeout=120, verify=verify) as client,
    ):
        yield client


@contextmanager
def open_logged_in_client(settings, database):
    accounts.add_user(database, NAME, PASSWORD, actor=INSTALLER)
    with open_web_client(settings, database) as client:
        assert client.log_in().status_code == 303
        yield client
