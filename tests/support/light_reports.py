"""Reports built without arrays or DICOM, for stub analyzers and for tests of text."""

from breastcad.core.categories import Band, Side, View
from breastcad_node.reporting.coverage import summarize_breasts
from breastcad_node.reporting.outcome import Status
from breastcad_node.reporting.report import Report, ReportedFinding, SearchedMammogram

FOUR_VIEWS = tuple(
    SearchedMammogram(sop_instance_uid=f"2.25.{100 + index}", side=name[0], view=name[1:])
    for index, name in enumerate(("RCC", "LCC", "RMLO", "LMLO"))
)


def build_reported_finding(**fields):
    """A cued mass on the RCC of `FOUR_VIEWS`."""
    defaults = {
        "lesion": 1,
        "sop_instance_uid": FOUR_VIEWS[0].sop_instance_uid,
        "side": Side.RIGHT,
        "view": View.CC,
        "location": "outer half",
        "score": 0.87,
        "cued": True,
        "marked": False,
        "detection": 0.9,
        "malignancy": 0.7,
        "long_axis_mm": 21.3,
        "nipple_distance_mm": 48.2,
        "center": (20, 20),
        "outline": ((10, 10), (30, 10), (20, 30)),
    }
    return ReportedFinding(**defaults | fields)


def build_light_report(lesion_scores=(0.87,), *, images=FOUR_VIEWS, not_searched=(), **fields):
    """An analyzed exam with one mass in the right breast for each of `lesion_scores`."""
    scores = {Side.RIGHT: max(lesion_scores, default=0.1), Side.LEFT: 0.05}
    scores = {image.side: scores[image.side] for image in images}
    defaults = {
        "status": Status.ANALYZED,
        "partial": bool(not_searched),
        "exam_score": max(scores.values(), default=None),
        "exam_band": Band.ELEVATED if lesion_scores else Band.LOW,
        "exam_side": max(scores, key=scores.get, default=None),
        "breasts": summarize_breasts(images, (), not_searched, scores),
        "bundle": "test 0123abcd",
        "evidence": "Trained on simulated images.",
        "operating_point": "balanced",
        "findings": [
            build_reported_finding(lesion=number, score=score)
            for number, score in enumerate(lesion_scores, 1)
        ],
    }
    return Report(**defaults | fields, images=images, not_searched=not_searched)
