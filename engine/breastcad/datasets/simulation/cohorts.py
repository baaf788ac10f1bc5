"""The simulated breast CT cohorts of the default bundle. No two cohorts share a seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, overload

from breastcad.core.cases import LabeledCase
from breastcad.core.images import Volume
from breastcad.datasets.breast_anatomy import BreastAnatomy
from breastcad.datasets.simulation.anatomy_scans import MassLibrary, simulate_anatomy_scan
from breastcad.datasets.simulation.ct_scans import varied_scan

_CONTRAST_PERIOD = 7  # Two of every seven seeds are scanned with contrast agent.


@dataclass(frozen=True)
class SimulatedCohort(Sequence[LabeledCase[Volume]]):
    """A lazy sequence: scan `i` is generated on access, from `seeds[i]` with `masses[i]` masses."""

    seeds: Sequence[int]
    masses: Sequence[int]

    @classmethod
    def from_mass_counts(cls, *, first_seed: int, masses: Sequence[int]) -> Self:
        """Create one scan per entry of `masses`, with consecutive seeds from `first_seed`."""
        return cls(range(first_seed, first_seed + len(masses)), masses)

    def __len__(self) -> int:
        return len(self.seeds)

    @overload
    def __getitem__(self, index: int) -> LabeledCase[Volume]: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> LabeledCase[Volume] | Self:
        if isinstance(index, slice):
            return type(self)(self.seeds[index], self.masses[index])
        seed = self.seeds[index]
        return varied_scan(seed, masses=self.masses[index], contrast=_has_contrast(seed))


@dataclass(frozen=True)
class AnatomyCohort(Sequence[LabeledCase[Volume]]):
    """A lazy sequence of scans of each of `breasts` in turn; scan `i` gets `masses[i]` masses."""

    breasts: Sequence[BreastAnatomy]
    library: MassLibrary
    first_seed: int
    masses: Sequence[int]

    def __len__(self) -> int:
        return len(self.masses)

    def __getitem__(self, index: Any) -> Any:
        seed, breast = self.first_seed + index, self.breasts[index % len(self.breasts)]
        return simulate_anatomy_scan(
            seed, breast, self.library, masses=self.masses[index], contrast=_has_contrast(seed)
        )


def _has_contrast(seed: int) -> bool:
    return seed % _CONTRAST_PERIOD in (0, 3)


TRAINING = SimulatedCohort.from_mass_counts(first_seed=100_000, masses=(18, 18, 18, 18, 2) * 12)
VALIDATION = SimulatedCohort.from_mass_counts(first_seed=200_000, masses=(7, 0, 7, 7) * 5)
TEST = SimulatedCohort.from_mass_counts(first_seed=300_000, masses=(0, 5, 5) * 12)
