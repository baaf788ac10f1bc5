"""The value types of the settings, and the base class that refuses a value of the wrong type."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyAddress,
    IPvAnyNetwork,
    StringConstraints,
    ValidationInfo,
    field_validator,
)

# $NAME, ${NAME} or %NAME% at the start of a path component.
_PATH_VARIABLE = re.compile(r"(?:^|(?<=[/\\]))(?:\$\{?[A-Za-z_]\w*\}?|%[A-Za-z_]\w*%)")


class Section(BaseModel):
    """A table of settings. A number may be given as text, as it is in an environment variable."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean(cls, value: Any, info: ValidationInfo) -> Any:
        """pydantic would read `false` as 0, which for a retention period deletes at once."""
        field = cls.model_fields[str(info.field_name)]
        if isinstance(value, bool) and field.annotation is not bool:
            hint = field.description or "omit the key to use its default"
            raise ValueError(f"{str(value).lower()} is not a valid value; {hint}")
        return value


def reject_path_variable(path: str) -> None:
    """Raise `ValueError` if `path` refers to an environment variable, which is not expanded."""
    if variable := _PATH_VARIABLE.search(path):
        raise ValueError(f"{variable[0]} is not expanded; write the path in full")


def _validate_path(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not value.strip() or not value.isprintable():
        raise ValueError(f"{value!r} is blank or has a control character")
    reject_path_variable(value)
    try:
        return Path(value).expanduser()
    except RuntimeError:
        raise ValueError(f"{value!r} starts with an unknown home directory") from None


def _reject_integer_address(value: Any) -> Any:
    """`ipaddress` would read 0 as 0.0.0.0."""
    if isinstance(value, int):
        raise ValueError(f'{value} is not an IP address, such as "127.0.0.1"')
    return value


LocalPath = Annotated[Path, BeforeValidator(_validate_path)]
IpAddress = Annotated[IPvAnyAddress, BeforeValidator(_reject_integer_address)]
IpNetwork = Annotated[IPvAnyNetwork, BeforeValidator(_reject_integer_address)]
Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
Days = Annotated[int, Field(ge=0, le=36_500)]
Gigabytes = Annotated[float, Field(gt=0, le=1_000_000)]
# PS3.5 table 6.2-1: up to 16 printable ASCII characters, without the backslash.
AeTitle = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=16, pattern=r"^[ -\[\]-~]+$"),
]
