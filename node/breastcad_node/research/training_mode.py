"""The modes of `breastcad train`."""

from enum import StrEnum


class TrainingMode(StrEnum):
    """Which parts of a bundle are fitted to a site's cases."""

    FINE_TUNE = "fine-tune"
    RECALIBRATE = "recalibrate"
    SCRATCH = "scratch"
