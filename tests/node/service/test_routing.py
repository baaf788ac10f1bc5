"""Routing rules, shadow mode, reanalysis and the challenger."""

import threading
from unittest import mock

import pytest
import sqlalchemy as sa

from breastcad_node.admin.admin_service import ActionOptions, AdminService
from breastcad_node.admin.audit import Actor
from breastcad_node.admin.roles import UserRole
from breastcad_node.jobs import challenger_queue
from breastcad_node.jobs.actions import ActionError, JobAction
from breastcad_node.jobs.routing import RoutedStudy, route_study
from breastcad_node.jobs.schema import challenger_results
from breastcad_node.jobs.worklist import JobFilter
from breastcad_node.service import challenger as challenger_module
from breastcad_node.settings import Webhook
from tests.support import scanner, stub_analyzer
from tests.support.orders import create_order
from tests.support.stepped_node import InlineProcess


def get_admin(node):
    return AdminService(node.settings, node.database, Actor("ada", "test"), UserRole.OPERATOR)


@pytest.fixture
def create_routed_node(create_node, new_pacs):
    def create(rules, **settings):
        pacs = new_pacs().start()
        destination = pacs.build_destination(formats=["tid1500"], rules=rules)
        node = create_node(destinations=[destination], **settings)
        node.pacs = pacs
        return node

    return create


@pytest.mark.parametrize(
    ("rules", "changes", "is_sent"),
    [
        ([{}], {}, True),
        ([{}], {"origin": "stow-rs"}, True),
        ([{}], {"origin": "pull"}, False),
        ([{"modalities": ["mg"]}], {"origin": "pull"}, False),
        ([{}], {"origin": "pull", "informed_names": {"ris"}}, False),
        ([{"origins": ["pull"]}], {"origin": "pull"}, True),
        ([{"origins": ["pull"]}], {}, False),
        ([{"senders": ["OTHER"]}], {}, False),
        ([{"modalities": ["mg"], "senders": ["MAMMO"]}], {}, True),
        ([{"modalities": ["CT"], "senders": ["MAMMO"]}], {}, False),
        ([{"modalities": ["CT"]}, {"senders": ["MAMMO"]}], {}, True),
        ([{"max_age_days": 0}], {}, True),
        ([{"max_age_days": 0}], {"age_days": 1}, False),
        ([{"bands": ["elevated"]}], {}, False),
        ([{"bands": ["elevated"]}], {"band": None}, True),
    ],
)
def test_rules(rules, changes, is_sent):
    study = {"sender": "MAMMO", "modality": "MG", "age_days": 0, "band": "low", "origin": "c-store"}
    recipient = Webhook(name="ris", url="http://127.0.0.1/", rules=rules)
    assert route_study(RoutedStudy(**study | changes), [recipient])[0].is_sent == is_sent


def test_old_study_is_sent_only_to_a_named_destination(create_routed_node):
    node = create_routed_node([{"max_age_days": 30}])
    assert node.process(create_order(age_days=730)) == []
    (job,) = node.list_jobs()
    assert (job.state, job.exam_band) == ("done", "elevated")
    assert job.reason == "Not sent to pacs: rule 1 excludes studies more than 30 days old."

    with pytest.raises(ActionError, match="no routing rule matches"):
        get_admin(node).apply_action(JobAction.RESEND, job.id)
    get_admin(node).apply_action(JobAction.RESEND, job.id, ActionOptions(destination="pacs"))
    assert len(node.deliver()) == 1


def test_correction_reaches_a_destination_whose_rule_it_no_longer_matches(create_routed_node):
    node, exam = create_routed_node([{"bands": ["elevated"]}]), create_order("elevated")
    assert node.process(create_order("low")) == []
    (first,) = node.process(exam)
    corrected = [
        scanner.modify_header(scanner.modify_pixels(i), StudyDescription="low") for i in exam
    ]
    (second,) = node.process(corrected)
    assert (second.SeriesDescription, second.DerivationDescription) == ("v2", first.SOPInstanceUID)


def test_shadow_report_is_not_sent_and_is_no_predecessor(create_routed_node):
    shadow = create_routed_node([{}], shadow_mode=True)
    assert shadow.process(create_order()) == []
    (job,) = shadow.list_jobs()
    assert (job.state, job.exam_score, job.deliveries) == ("done", 0.87, [])
    with pytest.raises(ActionError, match="shadow mode"):
        get_admin(shadow).apply_action(JobAction.RESEND, job.id, ActionOptions(destination="pacs"))

    live = create_routed_node([{}])
    assert live.deliver() == []
    get_admin(live).apply_action(JobAction.REANALYZE, job.id)
    live.run_jobs()
    (report,) = live.deliver()
    assert (report.SeriesDescription, report.DerivationDescription) == ("v1", "")


def test_reanalysis_by_filter_replaces_current_reports_behind_live_work(node):
    (first,) = node.process(create_order("elevated"))
    node.process(create_order("low"))
    admin = get_admin(node)
    for _ in range(2):  # the second call finds the study's job unfinished
        admin.reanalyze_jobs(JobFilter(band="elevated"))
    assert node.list_states() == ["done", "done", "queued"]

    node.receive(live := create_order())
    node.run_jobs()
    live_report, second = node.deliver()
    assert live_report.PatientID == live[0].PatientID
    assert (second.SeriesDescription, second.DerivationDescription) == ("v2", first.SOPInstanceUID)
    assert sorted(admin.list_reanalyzable_jobs(JobFilter())) == [2, 3, 4]
    with pytest.raises(ActionError, match="job 3 has superseded it"):
        admin.apply_action(JobAction.REANALYZE, 1)


def test_challenger_waits_for_live_work_and_recovers_a_lost_claim(create_node):
    node = create_node(analysis={"challenger": "next"})
    with mock.patch.object(challenger_module, "AnalysisProcess", InlineProcess):
        challenger = challenger_module.Challenger(
            node.settings.analysis,
            node.spool,
            node.database,
            load=stub_analyzer.load_challenger,
            stopping=threading.Event(),
        )

    def run_challenger():
        challenger.run_due_jobs()
        query = sa.select(*challenger_results.c["bundle", "exam_band"]).order_by("job_id")
        with node.database.read() as connection:
            return [tuple(row) for row in connection.execute(query)]

    assert len(node.process(create_order())) == 1
    node.receive(create_order())
    node.enqueue_complete()
    assert run_challenger() == [(None, None)]
    node.run_jobs()
    assert challenger_queue.claim_challenge(node.database).job_id == 1
    assert run_challenger() == [(None, None), ("stand-in 2", "intermediate")]
    node.restart()
    assert run_challenger() == [("stand-in 2", "intermediate")] * 2
    assert len(node.deliver()) == 1
    assert [job.exam_band for job in node.list_jobs()] == ["elevated"] * 2
