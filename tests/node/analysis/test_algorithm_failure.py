"""An exception in one algorithm, which must cost only that algorithm's search."""

from types import SimpleNamespace

import pytest

from breastcad.core.assessments import Assessment
from breastcad.core.categories import Band, FindingKind
from breastcad.core.findings import AlgorithmResult
from breastcad_node.analysis.analyzer import Analyzer
from breastcad_node.reporting.labels import KIND_LABELS
from breastcad_node.reporting.outcome import ResultFormat, Status
from breastcad_node.reporting.result_json import load_report
from tests.support.dicom_studies import make_view, save_datasets

PATIENT_NAME = "Doe^Jane"


def find_nothing(exam, operating_point):
    return AlgorithmResult(
        findings=(),
        assessments=(Assessment(score=0.01, band=Band.LOW),),
        searched_image_ids=tuple(image.id for image in exam.mammograms),
        evidence="Evidence.",
    )


def raise_value_error(exam, operating_point):
    raise ValueError(PATIENT_NAME)


@pytest.fixture(scope="module")
def analyzer():
    return Analyzer()


@pytest.fixture
def analyze(analyzer, tmp_path, monkeypatch):
    def analyze_with(search_masses, search_calcifications):
        """Two of the bundle's names are reused, since the manifest must have an entry for each."""
        searches = {
            "mammography": (FindingKind.MASS, search_masses),
            "ct": (FindingKind.CALCIFICATIONS, search_calcifications),
        }
        algorithms = {
            name: SimpleNamespace(
                spec=SimpleNamespace(evidence="Evidence."),
                finding_kinds=frozenset({kind}),
                accepts=lambda exam: bool(exam.mammograms),
                analyze=search,
            )
            for name, (kind, search) in searches.items()
        }
        manifest = analyzer.bundle.manifest
        bundle = SimpleNamespace(algorithms=algorithms, manifest=manifest, label="bundle")
        monkeypatch.setattr(analyzer, "bundle", bundle)
        files = save_datasets([make_view("RCC"), make_view("LCC")], tmp_path)
        outcome = analyzer.analyze(files, tmp_path / "out", formats=frozenset(ResultFormat))
        return outcome, load_report(tmp_path / "out")

    return analyze_with


@pytest.mark.parametrize(
    ("searches", "kind"),
    [
        ((raise_value_error, find_nothing), FindingKind.MASS),
        ((find_nothing, raise_value_error), FindingKind.CALCIFICATIONS),
    ],
)
def test_one_failed_search_gives_a_partial_result_that_is_not_low(analyze, searches, kind, caplog):
    outcome, report = analyze(*searches)
    assert (outcome.status, outcome.partial) == (Status.ANALYZED, True)
    assert (outcome.exam_band, report.failed_formats) == (Band.INTERMEDIATE, {})
    assert {gap.images for gap in report.not_searched} == {("RCC",), ("LCC",)}
    assert f"the search for {KIND_LABELS[kind].search_target} failed" in outcome.reason
    assert "raise_value_error" in caplog.text
    assert PATIENT_NAME not in caplog.text + report.model_dump_json()


def test_the_study_fails_if_every_search_fails(analyze):
    outcome, _ = analyze(raise_value_error, raise_value_error)
    assert (outcome.status, outcome.exam_band) == (Status.FAILED, None)
    assert "unexpected ValueError" in outcome.reason
