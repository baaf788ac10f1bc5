"""The bundle's own validation figures, read without loading its networks."""

import json
from importlib.resources import files

from breastcad_node.admin.monitoring.measures import MEASURES
from breastcad_node.settings import AnalysisSettings

_ALGORITHM_NAMES = {"MG": "mammography", "CT": "ct"}


def read_validation_figures(settings: AnalysisSettings, modality: str) -> dict[str, float]:
    """Return the figure of each measure that the bundle states for `modality`, by measure key."""
    directory = settings.bundle or files("breastcad.bundle") / "default"
    try:
        manifest = json.loads((directory / "manifest.json").read_bytes())
        figures = manifest["algorithms"][_ALGORITHM_NAMES[modality]]["provenance"]["figures"]
    except OSError, ValueError, KeyError:
        # A web host need not hold the bundle, and format 1 has none of these figures.
        return {}
    values = {figure["measure"]: figure["value"] for figure in figures}
    point = settings.operating_point.capitalize()
    names = {
        each.key: each.figure_name.format(point=point) for each in MEASURES if each.figure_name
    }
    return {key: values[name] for key, name in names.items() if name in values}
