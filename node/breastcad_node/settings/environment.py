"""Parses BREASTCAD_* variables. Importing pydantic-settings is slow, so it is done only here."""

from typing import Any

from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict
from pydantic_settings.utils import deep_update

from breastcad_node.settings.sections import Settings


class _EnvironmentSchema(Settings, BaseSettings):
    """The settings' fields, by which pydantic-settings decodes each variable."""

    model_config = SettingsConfigDict(env_nested_delimiter="__")


def apply_variables(values: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Return `values` with the overrides of the variables whose names start with `prefix`.

    Raises:
        ValueError: A variable for a list or a table is not valid JSON.
    """
    source = EnvSettingsSource(_EnvironmentSchema, env_prefix=prefix)
    return deep_update(values, source())
