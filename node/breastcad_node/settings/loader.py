"""Loads the settings from a TOML file and from BREASTCAD_* variables, which override it."""

import os
import re
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from breastcad.core.errors import BreastcadError
from breastcad_node.settings.sections import Settings
lazy from breastcad_node.settings.environment import apply_variables

VARIABLE_PREFIX = "BREASTCAD_"
CONFIG_VARIABLE = f"{VARIABLE_PREFIX}CONFIG"

# Kubernetes defines these for each Service whose name is "breastcad" or starts with "breastcad-".
_SERVICE_LINK_NAME = re.compile(r".*_(SERVICE_(HOST|PORT(_\w+)?)|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)")
_SERVICE_LINK_VALUE = re.compile(r"(tcp|udp|sctp)://.*")
_PRIVATE_KEY_SUFFIXES = ("url", "secret", "token", "password", "oidc")


class SettingsError(BreastcadError):
    """The settings cannot be read, or are invalid."""


def load_settings(file: Path | None = None) -> Settings:
    """Load the TOML `file`, if there is one, and apply the environment's overrides.

    Relative paths are resolved against the file's directory, or else the working directory.
    Raises `SettingsError`, which names each invalid key.
    """
    values = _apply_environment(_read_file(file) if file else {})
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        raise SettingsError("; ".join(map(_format_error, error.errors()))) from None
    return _resolve_paths(settings, (file.parent if file else Path()).absolute())


def read_settings_template() -> str:
    """Return a settings file in which every key is documented and commented out."""
    return files("breastcad_node.settings").joinpath("breastcad.toml").read_text("utf-8")


def _read_file(file: Path) -> dict[str, Any]:
    """Accept a byte order mark and refuse a missing file, unlike pydantic-settings' TOML source."""
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise SettingsError(f"cannot read the settings in {file}: save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read the settings in {file}: {error}") from error


def _apply_environment(values: dict[str, Any]) -> dict[str, Any]:
    for name, value in os.environ.items():
        if name.startswith(VARIABLE_PREFIX) and not _is_known_variable(name, value):
            raise SettingsError(f"{name}: unknown setting")
    names = {name.upper() for name in os.environ} - {CONFIG_VARIABLE}
    if not any(name.startswith(VARIABLE_PREFIX) for name in names):
        return values
    try:
        return apply_variables(values, VARIABLE_PREFIX)
    except ValueError as error:
        raise SettingsError(f"a {VARIABLE_PREFIX}* variable is not valid JSON: {error}") from None


def _is_known_variable(name: str, value: str) -> bool:
    """Check the top-level key, since pydantic-settings silently ignores an unknown one."""
    key, separator, _ = name.removeprefix(VARIABLE_PREFIX).lower().partition("__")
    if field := Settings.model_fields.get(key):
        return not separator or isinstance(field.default, BaseModel)
    is_service_link = _SERVICE_LINK_NAME.fullmatch(name) or (
        name.endswith("_PORT") and _SERVICE_LINK_VALUE.fullmatch(value)
    )
    return name == CONFIG_VARIABLE or bool(is_service_link)


def _format_error(error: ErrorDetails) -> str:
    """Name the key and its value, unless the value may contain a password."""
    key, value = ".".join(map(str, error["loc"])), error["input"]
    if error["type"] == "extra_forbidden":
        return f"{key}: unknown setting"
    is_private = key.endswith(_PRIVATE_KEY_SUFFIXES)
    if error["type"] == "value_error" or is_private or isinstance(value, dict | list):
        return f"{key}: {error['msg'].removeprefix('Value error, ')}"
    return f"{key}: {error['msg']}, not {value!r}"


def _resolve_paths(value: Any, base_directory: Path) -> Any:
    """Return a copy of `value` in which every path is absolute."""
    match value:
        case Path():
            return base_directory / value
        case BaseModel():
            fields = {key: _resolve_paths(field, base_directory) for key, field in value}
            return value.model_copy(update=fields)
        case tuple():
            return tuple(_resolve_paths(item, base_directory) for item in value)
    return value
