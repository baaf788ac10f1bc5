"""The error of a site's input."""

from breastcad.core.errors import BreastcadError


class ExportError(BreastcadError):
    """An export, or one of its exams, cannot be used."""
