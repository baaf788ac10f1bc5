"""The schema of the settings file: one model for each TOML table. docs/settings.md has each key."""

from datetime import datetime
from ipaddress import IPv4Address, ip_address
from pathlib import Path
from typing import Annotated, Literal, Self

from cronsim import CronSim, CronSimError
from pydantic import Field, ValidationInfo, field_validator, model_validator

from breastcad_node.reporting.outcome import DEFAULT_FORMATS, ResultFormat
from breastcad_node.settings.fields import (
    AeTitle,
    Days,
    Gigabytes,
    IpAddress,
    IpNetwork,
    LocalPath,
    Port,
    Seconds,
    Section,
    reject_path_variable,
)
from breastcad_node.settings.oidc import OidcSettings
from breastcad_node.settings.peers import (
    Destination,
    DimsePeer,
    Hl7Receiver,
    KeyPairSection,
    Recipient,
    Source,
    TlsSettings,
    Webhook,
)

LOOPBACK = IPv4Address("127.0.0.1")


class ListenerTlsSettings(TlsSettings):
    """The listener always authenticates its clients, so all three files are required."""

    certificate: LocalPath
    key: LocalPath
    trusted: LocalPath


class AllowedSender(Section):
    """A calling AE title, and the address or network that it may call from."""

    ae_title: AeTitle
    address: IpNetwork


class ListenerSettings(Section):
    """The `[listener]` table: the DICOM port and its limits."""

    host: IpAddress = LOOPBACK
    port: Port = 11112
    ae_title: AeTitle = "BREASTCAD"
    quiet_seconds: Annotated[float, Field(ge=0, le=86_400)] | None = None
    allowed_senders: tuple[AllowedSender, ...] = ()
    tls: ListenerTlsSettings | None = None
    max_object_gb: Gigabytes = 4
    max_associations: Annotated[int, Field(ge=1, le=200)] = 64
    idle_seconds: Seconds = 60
    commitment_peers: tuple[DimsePeer, ...] = ()

    @model_validator(mode="after")
    def _require_allowed_senders(self) -> Self:
        if not self.host.is_loopback and not self.allowed_senders:
            raise ValueError(f"listening on {self.host} needs a list of allowed_senders")
        return self

    def is_sender_allowed(self, *, address: str, ae_title: str | None = None) -> bool:
        """Return whether `ae_title`, or any title if it is None, may call from the IP `address`.

        If `allowed_senders` is empty, every title may call from loopback.
        """
        peer = ip_address(address)
        peer = getattr(peer, "ipv4_mapped", None) or peer
        if not self.allowed_senders:
            return peer.is_loopback
        return any(
            ae_title in (None, sender.ae_title) and peer in sender.address
            for sender in self.allowed_senders
        )


class AnalysisSettings(Section):
    """The `[analysis]` table: the models, and the limits on one attempt at one study."""

    bundle: LocalPath | None = None
    challenger: LocalPath | None = None
    operating_point: Literal["specific", "balanced", "sensitive"] = "balanced"
    time_limit_seconds: Seconds = 300
    memory_limit_gb: Gigabytes | None = None


class ScheduleSettings(Section):
    """The `[schedule]` table: when studies are analyzed, and in what order."""

    window: str | None = None
    bypass_senders: frozenset[AeTitle] = frozenset()
    old_after_days: Days = 7
    skip_after_days: Days | None = Field(default=None, description="omit the key to skip no study")

    @field_validator("window")
    @classmethod
    def _validate_cron(cls, window: str | None) -> str | None:
        try:
            if window is not None and len(window.split()) != 5:
                raise CronSimError("give five fields: minute, hour, day, month and weekday")
            next(CronSim(window or "* * * * *", datetime.now()))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"{window!r} is not a usable cron expression. {error}") from None
        return window


class StorageSettings(Section):
    """The `[storage]` table: retention, and the disk's reserve."""

    retention_days: Annotated[float, Field(ge=0, le=36_500)] | Literal["forever"] = Field(
        default=30, description='give a number of days, or "forever" to delete no study'
    )
    reserve_gb: Annotated[float, Field(ge=0, le=1_000_000)] | None = None

    def compute_reserve_bytes(self, disk_bytes: int) -> int:
        """Return the bytes that ingest leaves free for results, on a disk of `disk_bytes`."""
        if self.reserve_gb is None:
            return min(10**9, disk_bytes // 50)
        return int(self.reserve_gb * 1e9)


class WebSettings(KeyPairSection):
    """The `[web]` table: the port of the dashboard, the API and the metrics."""

    host: IpAddress = LOOPBACK
    port: Port = 8080
    proxy: IpNetwork | None = None
    plain_http: bool = False
    session_hours: Annotated[float, Field(gt=0, le=24 * 30)] = 8
    oidc: OidcSettings | None = None

    @model_validator(mode="after")
    def _require_encryption(self) -> Self:
        if not (self.host.is_loopback or self.certificate or self.proxy or self.plain_http):
            raise ValueError(
                f"listening on {self.host} needs a certificate and key, a proxy that ends TLS, "
                "or plain_http = true"
            )
        return self

    @property
    def url(self) -> str:
        """The dashboard's URL for a browser on this machine."""
        host = "localhost" if self.host.is_unspecified else str(self.host)
        scheme = "https" if self.certificate else "http"
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{self.port}"


class Settings(Section):
    """The whole file. Constructing it reads neither a file nor the environment."""

    data_dir: LocalPath = Path("data")
    database_url: str | None = Field(default=None, repr=False)
    shadow_mode: bool = False
    listener: ListenerSettings = ListenerSettings()
    analysis: AnalysisSettings = AnalysisSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    storage: StorageSettings = StorageSettings()
    web: WebSettings = WebSettings()
    destinations: tuple[Destination, ...] = ()
    webhooks: tuple[Webhook, ...] = ()
    hl7: tuple[Hl7Receiver, ...] = ()
    sources: tuple[Source, ...] = ()

    @field_validator("database_url")
    @classmethod
    def _validate_sqlite_path(cls, url: str | None) -> str | None:
        if url and url.startswith("sqlite"):
            reject_path_variable(url)
        return url

    @field_validator("destinations", "webhooks", "hl7", "sources")
    @classmethod
    def _require_unique_names[T: Recipient | Source](
        cls, peers: tuple[T, ...], info: ValidationInfo
    ) -> tuple[T, ...]:
        """All recipients share the outbox, which knows them by name."""
        kind, names = "source", [peer.name for peer in peers]
        if info.field_name != "sources":
            earlier = (*info.data.get("destinations", ()), *info.data.get("webhooks", ()))
            kind, names = "destination", names + [peer.name for peer in earlier]
        if duplicates := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"more than one {kind} is named {', '.join(sorted(duplicates))}")
        return peers

    @property
    def recipients(self) -> tuple[Recipient, ...]:
        """Everything that the outbox delivers to."""
        return (*self.destinations, *self.webhooks, *self.hl7)

    @property
    def formats(self) -> frozenset[ResultFormat]:
        """The union of the destinations' formats, or the default formats if there is none."""
        formats = (destination.formats for destination in self.destinations)
        return frozenset().union(*formats) or DEFAULT_FORMATS
