"""The settings of other systems: recipients of results, their routing rules, and archives."""

from enum import StrEnum
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AnyHttpUrl, Field, SecretStr, StringConstraints, model_validator

from breastcad.core.categories import Band
from breastcad_node.reporting.outcome import DEFAULT_FORMATS, NOTIFICATION_FORMAT, ResultFormat
from breastcad_node.settings.fields import AeTitle, Days, LocalPath, Port, Section

Name = Annotated[str, StringConstraints(pattern=r"^[\w][\w .-]{0,63}$")]
Host = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Modality = Annotated[str, StringConstraints(to_upper=True, pattern=r"(?i)^(MG|CT|DX|CR)$")]
_Hl7Name = Annotated[str, StringConstraints(max_length=180)]


class KeyPairSection(Section):
    """A table with an optional certificate and its key."""

    certificate: LocalPath | None = None
    key: LocalPath | None = None

    @model_validator(mode="after")
    def _require_pair(self) -> Self:
        if bool(self.certificate) != bool(self.key):
            raise ValueError("give both certificate and key, or neither")
        return self


class TlsSettings(KeyPairSection):
    """PEM files: this node's certificate and key, and the authorities trusted for the peer's."""

    trusted: LocalPath | None = None


class Origin(StrEnum):
    """How a study reached the node."""

    C_STORE = "c-store"
    STOW_RS = "stow-rs"
    PULL = "pull"


class RoutingRule(Section):
    """Conditions that must all hold. An omitted one always holds, except for `origins`."""

    senders: Annotated[frozenset[str], Field(min_length=1)] | None = None
    modalities: Annotated[frozenset[_Modality], Field(min_length=1)] | None = None
    max_age_days: Days | None = None
    bands: Annotated[frozenset[Band], Field(min_length=1)] | None = None
    origins: Annotated[frozenset[Origin], Field(min_length=1)] = frozenset(Origin) - {Origin.PULL}


class DimsePeer(Section):
    """The address of a DICOM application entity."""

    ae_title: AeTitle
    host: Host
    port: Port
    tls: TlsSettings | None = None


class DicomPeer(Section):
    """A system that is reached either by DIMSE, or by DICOMweb at `url`."""

    name: Name
    ae_title: AeTitle | None = None
    host: Host | None = None
    port: Port | None = None
    url: AnyHttpUrl | None = Field(default=None, repr=False)
    token: SecretStr | None = None
    tls: TlsSettings | None = None

    @model_validator(mode="after")
    def _require_one_address(self) -> Self:
        missing = [key for key in ("ae_title", "host", "port") if getattr(self, key) is None]
        if self.url and len(missing) < 3:
            raise ValueError("give either url, or ae_title, host and port, but not both")
        if not self.url and missing:
            raise ValueError(f"give {' and '.join(missing)}, or else a DICOMweb url")
        if self.token and not self.url:
            raise ValueError("token applies only to a DICOMweb url")
        token = self.token.get_secret_value() if self.token else ""
        if not all("!" <= character <= "~" for character in token):
            raise ValueError("token must be printable ASCII, without spaces")
        _require_https_for_tls(self.url, self.tls)
        return self

    @property
    def address(self) -> str:
        """Where the peer is, for display."""
        return _redact_url(self.url) if self.url else f"{self.ae_title} at {self.host}:{self.port}"


class _Routed(Section):
    rules: Annotated[tuple[RoutingRule, ...], Field(min_length=1)] = (RoutingRule(),)


class Destination(DicomPeer, _Routed):
    """One `[[destinations]]` table: a receiver of DICOM results, and the formats that it gets."""

    formats: Annotated[frozenset[ResultFormat], Field(min_length=1)] = DEFAULT_FORMATS
    commitment: bool = False

    @model_validator(mode="after")
    def _require_dimse_for_commitment(self) -> Self:
        if self.commitment and self.url:
            raise ValueError("commitment = true needs ae_title, host and port, not a url")
        return self


class Webhook(_Routed):
    """One `[[webhooks]]` table: a URL that gets one JSON POST for each result."""

    formats: ClassVar[frozenset[str]] = frozenset({NOTIFICATION_FORMAT})

    name: Name
    url: AnyHttpUrl = Field(repr=False)
    secret: Annotated[SecretStr, Field(min_length=16)] | None = None
    tls: TlsSettings | None = None

    @model_validator(mode="after")
    def _require_https(self) -> Self:
        _require_https_for_tls(self.url, self.tls)
        return self

    @property
    def address(self) -> str:
        """Where the webhook is, for display."""
        return _redact_url(self.url)


class Hl7Receiver(_Routed):
    """One `[[hl7]]` table: an MLLP server that gets one ORU^R01 message for each result."""

    formats: ClassVar[frozenset[str]] = frozenset({NOTIFICATION_FORMAT})

    name: Name
    host: Host
    port: Port
    sending_facility: _Hl7Name = ""
    receiving_application: _Hl7Name = ""
    receiving_facility: _Hl7Name = ""
    tls: TlsSettings | None = None

    @property
    def address(self) -> str:
        """Where the receiver is, for display."""
        return f"HL7 at {self.host}:{self.port}"


type Recipient = Destination | Webhook | Hl7Receiver


class Source(DicomPeer):
    """One `[[sources]]` table: an archive to query and retrieve from, and the load it gets."""

    retrieve: Literal["auto", "get", "move"] = "auto"
    pause_seconds: Annotated[float, Field(ge=0, le=3600)] = 0.2
    max_waiting_studies: Annotated[int, Field(ge=1, le=100_000)] = 20


def _require_https_for_tls(url: AnyHttpUrl | None, tls: TlsSettings | None) -> None:
    if url and tls and url.scheme != "https":
        raise ValueError(f"tls needs an https url, not {_redact_url(url)}")


def _redact_url(url: AnyHttpUrl) -> str:
    """Omit the credentials and the query, which may hold a key."""
    return f"{url.scheme}://{url.host}:{url.port}{url.path or ''}"
