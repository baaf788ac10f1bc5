"""The demo's DICOM peers: a scanner's storage SCU, and a PACS that stores in memory."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pydicom import Dataset
from pynetdicom import AE, AllStoragePresentationContexts, build_context, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext

from breastcad.core.errors import BreastcadError
from breastcad_node.settings import LOOPBACK, ListenerSettings
from breastcad_node.transport.dimse.associations import (
    VERIFICATION,
    configure_requestor,
    configure_socket,
)

HOST = str(LOOPBACK)


class DemoError(BreastcadError):
    """A study's results did not reach the PACS, or could not be saved."""


@dataclass(frozen=True)
class DemoPacs:
    port: int
    received: list[Dataset]


@contextmanager
def run_pacs() -> Iterator[DemoPacs]:
    """Run a storage SCP on a free loopback port during the block."""
    received: list[Dataset] = []

    def store_instance(event: evt.Event) -> int:
        dataset = event.dataset
        dataset.file_meta = event.file_meta
        received.append(dataset)
        return 0

    ae = AE("PACS")
    ae.supported_contexts = AllStoragePresentationContexts
    server = ae.start_server(
        (HOST, 0),
        block=False,
        evt_handlers=[(evt.EVT_CONN_OPEN, configure_socket), (evt.EVT_C_STORE, store_instance)],
    )
    assert server
    try:
        yield DemoPacs(server.server_address[1], received)
    finally:
        ae.shutdown()


def send_echo(listener: ListenerSettings) -> bool:
    """Return whether `listener` answers a C-ECHO."""
    with _open_association(listener, build_context(VERIFICATION)) as association:
        return association.is_established and association.send_c_echo().get("Status") == 0


def send_images(images: Sequence[Dataset], listener: ListenerSettings) -> None:
    """Store `images`, which share a SOP class and transfer syntax, in one association."""
    context = build_context(images[0].SOPClassUID, images[0].file_meta.TransferSyntaxUID)
    with _open_association(listener, context) as association:
        for image in images:
            if not association.is_established or association.send_c_store(image).get("Status") != 0:
                raise DemoError(f"the node did not accept the image {image.SOPInstanceUID}")


def find_free_ports() -> tuple[int, int]:
    """Return two distinct loopback ports that are unused at this moment."""
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


@contextmanager
def _open_association(
    listener: ListenerSettings, context: PresentationContext
) -> Iterator[Association]:
    association = AE("SCANNER").associate(
        HOST,
        listener.port,
        [context],
        ae_title=listener.ae_title,
        evt_handlers=[(evt.EVT_CONN_OPEN, configure_requestor)],
    )
    try:
        yield association
    finally:
        association.release()
