"""The orders of the worklist. Only the standard library is imported, so `--help` can list them."""

from enum import StrEnum


class SortKey(StrEnum):
    """What jobs are sorted by. `BAND` sorts by score within each band."""

    JOB = "job"
    BAND = "band"
    SCORE = "score"
    SIDE = "side"
    STUDY_DATE = "study_date"
    SCANNER = "scanner"


class SortOrder(StrEnum):
    """The direction. Jobs without a value come last in both."""

    DESCENDING = "desc"
    ASCENDING = "asc"
