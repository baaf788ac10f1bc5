"""Opens associations to one peer."""

from collections.abc import Sequence

from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import SCP_SCU_RoleSelectionNegotiation
from pynetdicom.presentation import PresentationContext

from breastcad_node.settings import DicomPeer, DimsePeer
from breastcad_node.transport.dimse.associations import (
    MAX_PDU_BYTES,
    close_association,
    configure_requestor,
)
from breastcad_node.transport.messages import PeerUnavailableError
from breastcad_node.transport.tls import create_client_context

CONNECT_TIMEOUT_SECONDS = 10
RESPONSE_TIMEOUT_SECONDS = 60


class Requestor:
    """Calls `peer` as `ae_title`. Raises `SettingsError` for unusable TLS files."""

    def __init__(self, peer: DicomPeer | DimsePeer, ae_title: str) -> None:
        self._destination = destination = DimsePeer.model_validate(peer, from_attributes=True)
        self._tls_args = (
            (create_client_context(destination.tls), destination.host) if destination.tls else None
        )
        self._ae = AE(ae_title)
        self._ae.connection_timeout = self._ae.acse_timeout = CONNECT_TIMEOUT_SECONDS
        self._ae.dimse_timeout = self._ae.network_timeout = RESPONSE_TIMEOUT_SECONDS
        self._association: Association | None = None

    def associate(
        self,
        contexts: list[PresentationContext],
        roles: Sequence[SCP_SCU_RoleSelectionNegotiation] = (),
    ) -> Association:
        """Negotiate an association with `contexts` and `roles`. Raises `PeerUnavailableError`.

        If the destination rejects every context, the association is returned already closed.
        """
        host, port = self._destination.host, self._destination.port
        try:
            association = self._ae.associate(
                host,
                port,
                contexts=contexts,
                ae_title=self._destination.ae_title,
                max_pdu=MAX_PDU_BYTES,
                ext_neg=[*roles],
                tls_args=self._tls_args,
                evt_handlers=[(evt.EVT_CONN_OPEN, self._handle_connection)],
            )
        except OSError, UnicodeError:
            raise PeerUnavailableError(f"cannot find the host {host}") from None
        if association.is_rejected:
            raise PeerUnavailableError(
                "it rejected the association; check both AE titles, and that it knows this node"
            )
        if not (association.accepted_contexts or association.rejected_contexts):
            hint = "; check that each side trusts the other's certificate" if self._tls_args else ""
            raise PeerUnavailableError(f"no answer from {host}:{port}{hint}")
        return association

    def abort(self) -> None:
        """Close the latest association's connection. Safe to call from another thread."""
        if association := self._association:
            close_association(association)

    def _handle_connection(self, event: evt.Event) -> None:
        configure_requestor(event)
        self._association = event.assoc
