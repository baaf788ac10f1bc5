"""breastcad's public Python API: images with their geometry in, typed findings out.

Each name is imported on first use, so importing this package loads neither NumPy nor torch.
"""

from importlib import import_module
from typing import Any

_EXPORTS_BY_MODULE = {
    "breast_ct.normalization": ("check_geometry", "find_breast"),
    "breast_ct.pipeline": ("analyze_volume",),
    "breast_ct.training.train_models": ("train_ct",),
    "bundle.model_bundle": ("Bundle",),
    "core.algorithm": ("Algorithm",),
    "core.assessments": ("Assessment",),
    "core.cases": ("LabeledCase", "Lesion", "Outcome"),
    "core.categories": ("Band", "Density", "FindingKind", "OperatingPoint", "Side", "View"),
    "core.errors": ("BreastcadError", "BundleError", "TrainingError", "UnusableImageError"),
    "core.exam": ("Exam",),
    "core.findings": ("AlgorithmResult", "Finding", "MammogramFinding", "VolumeFinding"),
    "core.geometry": ("Affine", "Region"),
    "core.images": ("Mammogram", "Volume"),
    "core.marks": ("Mark",),
    "datasets.breast_anatomy": ("read_breast_anatomy",),
    "datasets.simulation.anatomy_scans": ("MassLibrary", "simulate_anatomy_scan"),
    "datasets.simulation.cohorts": ("TEST", "TRAINING", "VALIDATION"),
    "datasets.simulation.ct_scans": ("simulate_scan", "varied_scan"),
    "datasets.simulation.mammography_exams": ("simulate_exam",),
    "evaluation.auc": ("auc", "delong", "obuchowski"),
    "evaluation.binormal": ("fit_binormal",),
    "evaluation.bootstrap": ("bootstrap",),
    "evaluation.confusion": ("confusion", "false_positive_rate_at"),
    "evaluation.odds": ("odds_by_quintile",),
    "evaluation.sample": ("StatisticsError",),
    "mammography.bilateral.features": ("describe_pair",),
    "mammography.bilateral.sffs": ("FAST", "PLAIN"),
    "mammography.canonical": ("canonical_mammogram",),
    "mammography.pipeline": ("analyze_mammograms",),
    "mammography.training.case_score_training": ("train_case_scorer",),
    "networks.compute": ("ComputeSetting", "configure_compute"),
    "radiomics.registry": ("NAMES", "describe"),
    "radiomics.selection": ("perturbed", "select_descriptors"),
    "training.run": ("TrainingRun",),
}
_MODULES_BY_NAME = {name: module for module, names in _EXPORTS_BY_MODULE.items() for name in names}

__all__ = sorted(_MODULES_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
