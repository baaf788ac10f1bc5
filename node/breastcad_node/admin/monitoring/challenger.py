"""The exams on which a challenger bundle disagrees with the live one."""

from dataclasses import dataclass
from datetime import timedelta

import sqlalchemy as sa

from breastcad_node.admin.admin_tables import study_outcomes
from breastcad_node.jobs.database import Database
from breastcad_node.jobs.schema import challenger_results, jobs
from breastcad_node.jobs.worklist import disable_index

MAX_LISTED_EXAMS = 50


@dataclass(frozen=True, kw_only=True)
class Disagreement:
    """An exam that the bundles put in different bands. A bundle that failed on it has no band."""

    job_id: int
    exam_band: str | None
    exam_score: float | None
    challenger_band: str | None
    challenger_score: float | None
    is_malignant: bool | None


@dataclass(frozen=True, kw_only=True)
class ChallengerComparison:
    """The exams that the challenger `bundle` has finished, and its latest `disagreements`."""

    bundle: str | None
    exam_count: int
    disagreement_count: int
    disagreements: list[Disagreement]


def compare_challenger(
    database: Database, *, days: int, modality: str
) -> ChallengerComparison | None:
    """Compare the latest challenger on the last `days` days' exams, or return None without any."""
    exams = (
        sa.select(challenger_results.c.bundle)
        .join_from(jobs, challenger_results)
        .where(
            jobs.c.created_at >= database.now() - timedelta(days=days),
            disable_index(jobs.c.modality == modality),
            jobs.c.superseded_by.is_(None),
            challenger_results.c.outcome.is_not(None),
        )
    )
    differs = jobs.c.exam_band.is_distinct_from(challenger_results.c.exam_band)
    newest_first = jobs.c.created_at.desc()
    with database.read() as connection:
        if not (latest := connection.execute(exams.order_by(newest_first).limit(1)).first()):
            return None
        exams = exams.where(challenger_results.c.bundle == latest.bundle)
        counts = exams.with_only_columns(sa.func.count(), sa.func.count().filter(differs))
        exam_count, disagreement_count = connection.execute(counts).one()
        labeled = exams.outerjoin(study_outcomes, study_outcomes.c.study_id == jobs.c.study_id)
        details = labeled.with_only_columns(
            challenger_results.c.job_id,
            *jobs.c["exam_band", "exam_score"],
            challenger_results.c.exam_band.label("challenger_band"),
            challenger_results.c.exam_score.label("challenger_score"),
            study_outcomes.c.is_malignant,
        )
        details = details.where(differs).order_by(newest_first).limit(MAX_LISTED_EXAMS)
        return ChallengerComparison(
            bundle=latest.bundle,
            exam_count=exam_count,
            disagreement_count=disagreement_count,
            disagreements=[Disagreement(**row) for row in connection.execute(details).mappings()],
        )
