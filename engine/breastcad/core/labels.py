"""The display form of scores. This module imports nothing, so any process can use it."""


def scale_score(score: float) -> int:
    """Convert `score`, from 0 to 1, to the integer from 0 to 100 that every report shows."""
    return round(100 * float(score))


def format_score(score: float) -> str:
    """Format `score`, from 0 to 1, with its scale: "87 of 100"."""
    return f"{scale_score(score)} of 100"
