"""The division of the public whole-image collections into training and validation patients."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from breastcad.core.cases import LabeledCase
from breastcad.core.images import Mammogram
from breastcad.datasets import cbis_ddsm, cdd_cesm, mias, rsna
from breastcad.datasets.collection_files import Split
from breastcad.training.run import TrainingRun

type Cases = list[LabeledCase[Mammogram]]

CMMD_VIEWS = "cmmd-views"
"""The whole images of CMMD, which have no outlines, in the layout of `rsna`."""

CREDITS = {
    rsna.SOURCE: (
        "Digital screening mammograms with an outcome for each breast. RSNA 2023 challenge: Emory "
        "University and BreastScreen Victoria. For non-commercial research only."
    ),
    cdd_cesm.SOURCE: (
        "Digital low-energy mammograms of referred women, with outlines and findings. Khaled 2021 "
        "and 2022; CC BY 4.0."
    ),
    cbis_ddsm.SOURCE: (
        "Scanned film with outlines and pathology. Sawyer-Lee 2016, Lee 2017 and Clark 2013; "
        "CC BY 3.0."
    ),
    mias.SOURCE: (
        "MLO film pairs. Suckling 1994. The Mammographic Image Analysis Society licenses them for "
        "research purposes only."
    ),
    CMMD_VIEWS: (
        "Digital mammograms of referred women, with a biopsy result for each breast. Cui 2021; "
        "CC BY 4.0."
    ),
}

_READERS: dict[str, Callable[..., Cases]] = {
    rsna.SOURCE: rsna.read_rsna,
    cdd_cesm.SOURCE: cdd_cesm.read_cdd_cesm,
    cbis_ddsm.SOURCE: cbis_ddsm.read_cbis_ddsm,
    CMMD_VIEWS: partial(rsna.read_unlocated_views, source=CMMD_VIEWS),
}
_REQUIRED_SOURCES = (rsna.SOURCE, cbis_ddsm.SOURCE)


def read_public_mammograms(
    data_directory: Path, run: TrainingRun | None = None
) -> tuple[Cases, Cases]:
    """Return the training and the validation patients of the collections in `data_directory`.

    RSNA and CBIS-DDSM are required. MIAS has no split of its own, so all of it is used for
    training. With a `run`, its workers read the cases.
    """
    training = read_public_split(data_directory, "train", run)
    if (directory := data_directory / mias.SOURCE).exists():
        training += mias.read_mias(directory, run and run.for_stage(mias.SOURCE))
    return training, read_public_split(data_directory, "validation", run)


def read_public_split(data_directory: Path, split: Split, run: TrainingRun | None = None) -> Cases:
    """Return the patients of `split` in the collections that define their own splits."""
    return [
        case
        for source, read_cases in _READERS.items()
        if source in _REQUIRED_SOURCES or (data_directory / source).exists()
        for case in read_cases(
            data_directory / source, split=split, run=run and run.for_stage(f"{source}-{split}")
        )
    ]
