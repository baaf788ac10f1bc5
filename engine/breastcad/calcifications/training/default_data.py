"""The public collections that train the default calcification search."""

from pathlib import Path

from breastcad.calcifications.pipeline import CalcificationModels
from breastcad.calcifications.training.labeled_images import convert_cases
from breastcad.calcifications.training.model_training import CalcificationData, train_calcifications
from breastcad.core.errors import TrainingError
from breastcad.datasets import cbis_calcifications, cdd_cesm, cmmd
from breastcad.datasets.collection_files import Split
from breastcad.datasets.public_mammograms import CREDITS
from breastcad.evaluation.figures import Figure
from breastcad.training.run import TrainingRun

_EVIDENCE = (
    "The calcification models were trained on public digital and film images and on simulated "
    "calcifications, and measured on a small number of referred women."
)
_CROP_READERS = {
    cmmd.SOURCE: cmmd.read_cmmd,
    cbis_calcifications.SOURCE: cbis_calcifications.read_cbis_calcifications,
}
_CROP_CREDITS = {
    cmmd.SOURCE: (
        "Digital crops with biopsy results. Cui 2021, with outlines from TOMPEI-CMMD; CC BY 4.0."
    ),
    cbis_calcifications.SOURCE: (
        "Film crops with pathology and morphology. Sawyer-Lee 2016, Lee 2017 and Clark 2013; "
        "CC BY 3.0."
    ),
}


def read_calcification_data(collections: Path, split: Split, run: TrainingRun) -> CalcificationData:
    """Read `split` of CDD-CESM and of each collection of crops that `collections` has.

    Raises:
        TrainingError: CDD-CESM is missing.
    """
    directory = collections / cdd_cesm.SOURCE
    if not directory.is_dir():
        raise TrainingError(
            f"the calcification search needs {directory}; without it, give --keep calcifications"
        )
    crops = {
        source: read_crops(collections / source, split)
        for source, read_crops in _CROP_READERS.items()
        if (collections / source).is_dir()
    }
    return CalcificationData(cdd_cesm.read_cdd_cesm(directory, split, run.for_stage(split)), crops)


def train_default_calcifications(
    collections: Path, run: TrainingRun
) -> tuple[CalcificationModels, list[Figure], list[str]]:
    """Train on the directory `collections`; return the models, figures and a line per source."""
    reading_run = run.for_stage("cases")
    training = read_calcification_data(collections, "train", reading_run)
    validation = read_calcification_data(collections, "validation", reading_run)
    models, figures = train_calcifications(training, validation, run, evidence=_EVIDENCE)
    credits = [
        f"`{cdd_cesm.SOURCE}`: {len(convert_cases(training.cases))} images with pixels of 0.1 mm "
        f"for training. {CREDITS[cdd_cesm.SOURCE]}",
        *(
            f"`{source}`: {len(crops)} crops for training. {_CROP_CREDITS[source]}"
            for source, crops in training.crops.items()
        ),
        "Simulated calcifications, arteries, clips and dust, inserted into those images' tissue.",
    ]
    return models, figures, credits
