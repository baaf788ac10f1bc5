"""The examples and tables of docs/results.md and docs/analyze.md."""

import json
import re
import shlex
from dataclasses import replace

from typer.testing import CliRunner

from breastcad_node.cli.main import app
from breastcad_node.reporting.outcome import FINDINGS_IMAGE, RESULT_JSON
from breastcad_node.reporting.report import Report, ReportedFinding
from breastcad_node.reporting.statements import Topic, build_series_description, build_statements
from tests.support import reports
from tests.support.environment import ROOT

RESULTS_PAGE = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
ANALYZE_PAGE = (ROOT / "docs" / "analyze.md").read_text(encoding="utf-8")


def find_code_blocks(page, language):
    return [text.splitlines() for text in re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)]


def find_table_keys(page, heading):
    """Return the code spans in the first column of the table whose first heading is `heading`."""
    rows = page.partition(f"\n| {heading} |")[2].partition("\n\n")[0].splitlines()[2:]
    return {key for row in rows for key in re.findall(r"`(\w+)`", row.split("|")[1])}


def test_example_descriptions_and_summary_are_real_output():
    descriptions, summary = find_code_blocks(RESULTS_PAGE, "text")
    examples = [
        reports.build_report(inputs)
        for inputs in (
            reports.build_positive_exam(),
            replace(reports.build_normal_exam(), version=2),
            reports.build_partial_exam(),
            reports.build_tomosynthesis_exam(),
        )
    ]
    assert descriptions == [build_series_description(report, "Summary") for report in examples]
    lines = [f"{item.topic}: {item.text}" for item in build_statements(examples[0])]
    assert summary == lines[: len(summary)]


def test_every_topic_is_documented():
    assert [topic for topic in Topic if topic not in RESULTS_PAGE] == []


def test_example_commands_write_the_documented_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in (line for block in find_code_blocks(ANALYZE_PAGE, "sh") for line in block):
        run = CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False)
        assert run.exit_code == 0, run.output

    directories = list((tmp_path / "results").iterdir())
    assert len(directories) == 3
    assert len(list((tmp_path / "studies").glob("*/truth.json"))) == 4
    for directory in directories:
        result = json.loads((directory / RESULT_JSON).read_text())
        assert result.keys() == find_table_keys(ANALYZE_PAGE, "Key") >= Report.model_fields.keys()
        assert (directory / FINDINGS_IMAGE).exists()
    assert find_table_keys(ANALYZE_PAGE, "Key of a finding") == ReportedFinding.model_fields.keys()
