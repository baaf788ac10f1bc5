"""The node's settings: their schema, and loading them from a TOML file and the environment."""

from breastcad_node.settings.loader import (
    CONFIG_VARIABLE,
    SettingsError,
    load_settings,
    read_settings_template,
)
from breastcad_node.settings.oidc import OidcSettings
from breastcad_node.settings.peers import (
    Destination,
    DicomPeer,
    DimsePeer,
    Hl7Receiver,
    Origin,
    Recipient,
    RoutingRule,
    Source,
    TlsSettings,
    Webhook,
)
from breastcad_node.settings.sections import (
    LOOPBACK,
    AllowedSender,
    AnalysisSettings,
    ListenerSettings,
    ScheduleSettings,
    Settings,
    StorageSettings,
    WebSettings,
)

__all__ = [
    "CONFIG_VARIABLE",
    "LOOPBACK",
    "AllowedSender",
    "AnalysisSettings",
    "Destination",
    "DicomPeer",
    "DimsePeer",
    "Hl7Receiver",
    "ListenerSettings",
    "OidcSettings",
    "Origin",
    "Recipient",
    "RoutingRule",
    "ScheduleSettings",
    "Settings",
    "SettingsError",
    "Source",
    "StorageSettings",
    "TlsSettings",
    "WebSettings",
    "Webhook",
    "load_settings",
    "read_settings_template",
]
