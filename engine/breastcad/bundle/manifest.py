"""The schema of a bundle's manifest, in the current format."""

from typing import Final, Literal

from pydantic import BaseModel, JsonValue, field_validator

from breastcad.bundle.provenance import Modality, Provenance

FORMAT_VERSION: Final = 2


class AlgorithmEntry(BaseModel, frozen=True, extra="forbid"):
    """One algorithm in a manifest.

    Attributes:
        spec: The algorithm's `AlgorithmSpec`, as JSON.
        sha256: The checksum of its weight file.
    """

    spec: dict[str, JsonValue]
    provenance: Provenance
    sha256: str


class Manifest(BaseModel, frozen=True, extra="forbid"):
    """Everything in a bundle except the weights, keyed by algorithm name."""

    format_version: Literal[2]
    name: str
    algorithms: dict[str, AlgorithmEntry]

    @field_validator("algorithms")
    @classmethod
    def _require_modalities(cls, entries: dict[str, AlgorithmEntry]) -> dict[str, AlgorithmEntry]:
        if missing := sorted(set(Modality) - set(entries)):
            raise ValueError(f"there is no entry for {' or '.join(missing)}")
        return entries

    @property
    def provenance(self) -> dict[str, Provenance]:
        """Each algorithm's provenance, by algorithm name."""
        return {name: entry.provenance for name, entry in self.algorithms.items()}
