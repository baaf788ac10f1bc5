"""Fills an empty job table with finished jobs, one every two minutes up to now."""

import sqlalchemy as sa

from breastcad_node.jobs.schema import deliveries, events, instances, jobs, results, studies

_SECONDS_AGO = {
    "sqlite": "strftime('%Y-%m-%d %H:%M:%S.000000', 'now', -({}) || ' seconds')",
    "postgresql": "now() - ({}) * interval '1 second'",
}


def populate_job_table(database, count):
    """Each job has its own study, and one image, event, result and delivery. One in 50 failed."""
    received_at, finished_at = (
        _SECONDS_AGO[database.engine.name].format(f"({count} - n) * 120 + {seconds}")
        for seconds in (10, 7)
    )

    def choose_if_failed(failed, done):
        return f"CASE WHEN n % 50 = 0 THEN {failed} ELSE {done} END"

    uid, state = (
        "'2.25.139856533977234750881472311918' || n",
        choose_if_failed("'failed'", "'done'"),
    )
    band = (
        "CASE WHEN n % 997 < 400 THEN 'low' WHEN n % 997 < 897 THEN 'intermediate'"
        " ELSE 'elevated' END"
    )
    rows = {
        studies: {
            "uid": uid,
        },
        jobs: {
            "patient_id": "'SIM-' || n",
            "patient_name": "'SIMULATED^' || n",
            "accession_number": "'A' || n || 'Z'",
            "study_date": f"CAST(20270101 - ({count} - n) / 262800 * 10000 + n % 28 AS TEXT)",
            "scanner": "'ROOM' || (n % 7)",
            "software_version": "'1.0'",
            "bundle": "'bundle'",
            "exam_score": choose_if_failed("NULL", "(n % 997) / 997.0"),
            "exam_band": choose_if_failed("NULL", band),
            "exam_side": choose_if_failed("NULL", "CASE WHEN n % 2 = 0 THEN 'L' ELSE 'R' END"),
            "lesion_count": choose_if_failed("NULL", "1"),
            "search_text": "'sim' || n || ' simulated ' || n || ' a' || n || 'z'",
            "study_id": "n",
            "state": state,
            "reason": choose_if_failed("'conflicting laterality'", "NULL"),
            "outcome": choose_if_failed("'failed'", "'analyzed'"),
            "cued": choose_if_failed("NULL", "1"),
            "modality": "CASE WHEN n % 19 = 0 THEN 'CT' ELSE 'MG' END",
            "sender": "'MAMMO' || (n % 7)",
            **dict.fromkeys(("created_at", "received_at", "quiet_since"), received_at),
            "finished_at": finished_at,
        },
        events: {"job_id": "n", "at": finished_at, "state": state},
        instances: {
            "study_id": "n",
            "job_id": "n",
            "sop_instance_uid": uid,
            "path": "n || '.dcm'",
            "received_at": received_at,
        },
        results: {
            "job_id": "n",
            "formats": """'["tid1500"]'""",
            **dict.fromkeys(("sop_class_uid", "series_instance_uid", "path"), "'1'"),
            "sop_instance_uid": uid,
        },
        deliveries: {
            "result_id": "n",
            "destination": "'pacs'",
            "state": "'delivered'",
            "finished_at": finished_at,
        },
    }
    first = sa.select(sa.literal_column("1").label("n")).cte("numbers", recursive=True)
    numbers = first.union_all(sa.select(first.c.n + 1).where(first.c.n < count))
    for table, columns in rows.items():
        values = sa.select(*map(sa.literal_column, columns.values())).select_from(numbers)
        with database.write() as connection:
            connection.execute(table.insert().from_select(list(columns), values))
    if database.engine.name == "postgresql":  # as its autovacuum would
        with database.engine.connect().execution_options(
            isolation_level="AUTOCOMMIT"
        ) as autocommit:
            autocommit.exec_driver_sql("VACUUM ANALYZE")
