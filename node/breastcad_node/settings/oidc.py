"""The `[web.oidc]` table: single sign-on by OpenID Connect."""

from ipaddress import ip_address
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from breastcad_node.settings.fields import LocalPath, Section


class OidcSettings(Section):
    """A confidential client of the provider at `issuer`.

    Attributes:
        roles: The role of each group in the ID token's `groups_claim`. Nobody else may log in.
        trusted: A PEM file of the authorities for the provider's certificate, if not the system's.
    """

    issuer: str
    client_id: Annotated[str, Field(min_length=1)]
    client_secret: Annotated[SecretStr, Field(min_length=1)]
    roles: Annotated[dict[str, Literal["viewer", "operator", "admin"]], Field(min_length=1)]
    scopes: tuple[str, ...] = ("profile",)
    name_claim: str = "preferred_username"
    groups_claim: str = "groups"
    trusted: LocalPath | None = None

    @field_validator("issuer")
    @classmethod
    def _require_https(cls, issuer: str) -> str:
        url = urlsplit(issuer)
        if not url.hostname or url.scheme not in ("https", "http"):
            raise ValueError(f"{issuer!r} is not an https:// URL")
        if url.scheme == "http" and not _is_loopback(url.hostname):
            raise ValueError(f"{issuer!r} must use https://, since it is not on loopback")
        return issuer


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
