"""Saving a `Report` as result.json, and loading one that any release wrote."""

import json
from itertools import count
from pathlib import Path
from typing import Any

from breastcad_node.reporting.coverage import find_coverage_gaps, summarize_breasts
from breastcad_node.reporting.outcome import RESULT_JSON, ImageRole, SkippedInstance
from breastcad_node.reporting.report import Report, SearchedMammogram, SearchedSeries
from breastcad_node.reporting.statements import build_headline, describe_lesion


def save_report(report: Report, directory: Path) -> None:
    """Write `report` to result.json in `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / RESULT_JSON).write_text(json.dumps(build_report_json(report), indent=2) + "\n")


def build_report_json(report: Report) -> dict[str, Any]:
    """Return the content of result.json: `report`, with its first line and lesion sentences."""
    lesions = [
        {
            "lesion": lesion.best.lesion,
            "kind": lesion.best.kind,
            "side": lesion.best.side,
            "score": lesion.score,
            "description": describe_lesion(lesion),
        }
        for lesion in report.lesions
    ]
    return {"headline": build_headline(report), **report.model_dump(), "lesions": lesions}


def load_report(directory: Path) -> Report | None:
    """Read result.json in `directory`, or return None if there is no such file.

    Raises:
        ValueError: The file is not a report.
    """
    try:
        content = json.loads((directory / RESULT_JSON).read_bytes())
    except FileNotFoundError:
        return None
    is_first_release = isinstance(content, dict) and "breasts" not in content
    return Report.model_validate(_upgrade_first_release(content) if is_first_release else content)


def _upgrade_first_release(content: dict[str, Any]) -> dict[str, Any]:
    """Add coverage to the result.json of release 0.1.0, which has no exam or breast scores.

    That release recorded neither the side of an unsearched image nor whether a skipped object was
    a breast image, so the failed images are the only gaps that can be identified.
    """
    mammograms = tuple(map(SearchedMammogram.model_validate, content.get("images", ())))
    series = tuple(map(SearchedSeries.model_validate, content.get("series", ())))
    failed = (SkippedInstance(**item, role=ImageRole.PRIMARY) for item in content.get("failed", ()))
    gaps = find_coverage_gaps(failed, mammograms, series)
    return content | {
        "software_version": "0.1.0",
        "breasts": summarize_breasts(mammograms, series, gaps, scores={}),
        "not_searched": gaps,
        "findings": _renumber_volume_findings(content.get("findings", [])),
    }


def _renumber_volume_findings(findings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Make lesion numbers unique in the study. Release 0.1.0 restarted them in each CT series."""
    used_numbers = {item["lesion"] for item in findings if "series_instance_uid" not in item}
    renumbered: list[dict[str, Any]] = []
    for finding in findings:
        number = finding["lesion"]
        if "series_instance_uid" in finding:
            number = next(free for free in count(number) if free not in used_numbers)
            used_numbers.add(number)
        renumbered.append(finding | {"lesion": number, "drivers": []})
    return renumbered
