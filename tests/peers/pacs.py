"""A scripted PACS: it records each C-STORE, and responds with the status that the test sets."""

import threading

from pynetdicom import AE, build_context, evt
from pynetdicom.transport import ThreadedAssociationServer

from breastcad_node.settings import Destination
from breastcad_node.transport.dimse.associations import configure_socket
from tests.support.environment import find_free_port

_POLL_SECONDS = 0.01  # Stopping waits for the next poll, which by default takes half a second.


class _Server(ThreadedAssociationServer):
    def service_actions(self):
        """Omit the full garbage collection that pynetdicom runs on every 60th poll."""


class Pacs:
    """`get_status` returns a data set's status. `offered` includes those that were not stored."""

    def __init__(self, classes, *, name="pacs"):
        self.name, self.port, self.classes = name, find_free_port(), classes
        self.get_status = lambda dataset: 0
        self.offered, self.stored = [], []
        self.ae = AE("PACS")
        self.ae.require_called_aet = True

    def start(self, syntaxes=None):
        server = self.ae.make_server(
            ("127.0.0.1", self.port),
            server_class=_Server,
            contexts=[build_context(sop_class, syntaxes) for sop_class in self.classes],
            evt_handlers=[
                (evt.EVT_CONN_OPEN, configure_socket),
                (evt.EVT_C_STORE, self._handle_store),
            ],
        )
        self.ae._servers.append(server)  # As `start_server` does, so that `shutdown` stops it.
        threading.Thread(target=server.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        return self

    def stop(self):
        self.ae.shutdown()

    def build_destination(self, **overrides):
        address = {"name": self.name, "ae_title": "PACS", "host": "127.0.0.1", "port": self.port}
        return Destination(**address | overrides)

    def _handle_store(self, event):
        dataset = event.dataset
        dataset.file_meta = event.file_meta
        self.offered.append(dataset)
        status = self.get_status(dataset)
        code = getattr(status, "Status", status)
        if code == 0 or code >> 12 == 0xB:
            self.stored.append(dataset)
        return status
