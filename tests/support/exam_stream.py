"""Inserts finished exams with simulated results into a job table, for monitoring tests."""

import random
from datetime import timedelta
from statistics import NormalDist

import sqlalchemy as sa

from breastcad_node.jobs.schema import challenger_results, events, jobs, studies

ELEVATED_SUSPICION, LOW_SUSPICION = 1.28, -0.25  # 10% and 40% of a standard normal


class ExamStream:
    """An exam's score, band and marks follow from one normally distributed suspicion."""

    def __init__(self, job_table, seed=0):
        self._job_table, self._rng = job_table, random.Random(seed)

    def add_exams(self, count, *, shift=0.0, interval_seconds=600, **columns):
        """Add `count` exams whose mean suspicion is `shift`, and return their rows."""
        database = self._job_table.database
        with database.write() as connection:
            last_id = connection.scalar(sa.select(sa.func.max(studies.c.id))) or 0
            rows = []
            for study_id in range(last_id + 1, last_id + count + 1):
                self._job_table.advance_clock(interval_seconds)
                rows.append(self._build_row(study_id, self._rng.gauss(shift, 1)) | columns)
            uids = [{"id": row["study_id"], "uid": f"2.25.{row['study_id']}"} for row in rows]
            connection.execute(studies.insert(), uids)
            connection.execute(jobs.insert(), rows)
            finished = sa.select(*jobs.c["id", "finished_at", "state"]).where(
                jobs.c.study_id > last_id
            )
            connection.execute(events.insert().from_select(["job_id", "at", "state"], finished))
        return rows

    def add_challenger_result(self, job_id, score, band, outcome="analyzed"):
        row = {"bundle": "next", "outcome": outcome, "exam_score": score, "exam_band": band}
        with self._job_table.database.write() as connection:
            connection.execute(challenger_results.insert().values(job_id=job_id, **row))

    def _build_row(self, study_id, suspicion):
        rng, now = self._rng, self._job_table.now
        lesion_count = sum(suspicion + rng.gauss(0, 0.5) > limit for limit in (1, 2))
        band = "elevated" if suspicion > ELEVATED_SUSPICION else "intermediate"
        summary = {
            "headline": ("No mass marked.", "1 mass marked.", "2 masses marked.")[lesion_count],
            "cued": lesion_count,
            "lesion_count": lesion_count,
            "exam_score": NormalDist(1, 1.2).cdf(suspicion),
            "exam_band": "low" if suspicion < LOW_SUSPICION else band,
            "exam_side": rng.choice("LR"),
            "density": rng.choices("abcd", (1, 4, 4, 1))[0],
            "partial": rng.random() < 0.02,
        }
        has_failed = rng.random() < 0.005
        return {
            **(dict.fromkeys(summary) if has_failed else summary),
            **dict.fromkeys(
                ("created_at", "received_at", "quiet_since"), now - timedelta(seconds=4)
            ),
            "finished_at": now,
            "study_id": study_id,
            "patient_id": f"SIM-{study_id}",
            "patient_name": f"SIMULATED^{study_id}",
            "accession_number": f"A{study_id}",
            "study_date": f"{now:%Y%m%d}",
            "state": "failed" if has_failed else "done",
            "outcome": "failed" if has_failed else "analyzed",
            "reason": "conflicting laterality" if has_failed else None,
            "modality": "MG",
            "sender": "SCANNER",
            "scanner": "Room 1",
            "software_version": "1.0",
            "bundle": "bundle",
        }
