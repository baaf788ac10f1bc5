"""The content items of structured reports, and the document around a tree of them.

Children are attached as plain sequences, because highdicom's reject by-reference items.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import highdicom as hd
import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import ExplicitVRLittleEndian

from breastcad_node.dicom.study import AnalyzedStudy
from breastcad_node.dicom.uids import derive_tracking_uid
from breastcad_node.dicom.writers.instance import build_instance_arguments, get_algorithm_version
from breastcad_node.dicom.writers.patient_study import build_referenced_requests
from breastcad_node.dicom.writers.references import (
    build_dataset,
    build_image_reference,
    build_sop_reference,
)
from breastcad_node.reporting.labels import (
    MARGIN_CONCEPTS,
    SHAPE_CONCEPTS,
    SOFTWARE_NAME,
    Concept,
)
from breastcad_node.reporting.report import Report, ReportedFinding

CONTAINS = "CONTAINS"
PROPERTY = "HAS PROPERTIES"
MODIFIER = "HAS CONCEPT MOD"
INFERRED_FROM = "INFERRED FROM"
SELECTED_FROM = "SELECTED FROM"
ACQUISITION = "HAS ACQ CONTEXT"
OBSERVATION = "HAS OBS CONTEXT"

MILLIMETER = Code("mm", "UCUM", "mm")
LONG_AXIS = Code("103339001", "SCT", "Long axis")
CALCIFICATION_COUNT = Code("111038", "DCM", "Number of calcifications")
NO_UNITS = Code("1", "UCUM", "no units")
_SHAPE = Code("107644003", "SCT", "Shape")

type Children = Iterable[Dataset]


def build_container(relationship: str | None, name: Code, children: Children) -> Dataset:
    """Return a CONTAINER item. `relationship` is None for the root."""
    item = hd.sr.ContainerContentItem(
        name, is_content_continuous=False, relationship_type=relationship
    )
    return _attach_children(item, children)


def build_code(
    relationship: str, name: Code, value: Code | Concept, children: Children = ()
) -> Dataset:
    """Return a CODE item."""
    return _attach_children(hd.sr.CodeContentItem(name, Code(*value), relationship), children)


def build_text(relationship: str, name: Code, value: str) -> Dataset:
    """Return a TEXT item."""
    return hd.sr.TextContentItem(name, value, relationship)


def build_uid(relationship: str, name: Code, value: str) -> Dataset:
    """Return a UIDREF item."""
    return hd.sr.UIDRefContentItem(name, value, relationship)


def build_number(
    relationship: str, name: Code, value: float, unit: Code, children: Children = ()
) -> Dataset:
    """Return a NUM item, with `value` rounded to one decimal place."""
    item = hd.sr.NumContentItem(name, round(float(value), 1), unit, relationship_type=relationship)
    return _attach_children(item, children)


def build_image(relationship: str, header: Dataset, children: Children = ()) -> Dataset:
    """Return an IMAGE item, without a concept name, that references `header`."""
    item = build_dataset(
        {
            "RelationshipType": relationship,
            "ValueType": "IMAGE",
            "ReferencedSOPSequence": [build_image_reference(header)],
        }
    )
    return _attach_children(item, children)


def build_graphic(
    relationship: str, name: Code, points: ArrayLike, selected_from: Dataset
) -> Dataset:
    """Return a SCOORD item of one (column, row) point, or of a polyline through several."""
    vertices = np.atleast_2d(np.asarray(points, dtype=float))
    graphic_type = "POINT" if len(vertices) == 1 else "POLYLINE"
    item = hd.sr.ScoordContentItem(name, graphic_type, vertices, relationship_type=relationship)
    return _attach_children(item, [selected_from])


def build_item_reference(relationship: str, position: Sequence[int]) -> Dataset:
    """Return a by-reference item for the item at `position` in the tree, whose root is at [1]."""
    return build_dataset(
        {"RelationshipType": relationship, "ReferencedContentItemIdentifier": list(position)}
    )


def build_language() -> Dataset:
    """Return the language of the content (TID 1204)."""
    name = codes.DCM.LanguageOfContentItemAndDescendants
    return build_code(MODIFIER, name, Code("en", "RFC5646", "English"))


def build_tracking_items(finding: ReportedFinding) -> list[Dataset]:
    """Return the name and UID that identify `finding` in other objects too (TID 4108)."""
    return [
        build_text(OBSERVATION, codes.DCM.TrackingIdentifier, finding.name),
        build_uid(OBSERVATION, codes.DCM.TrackingUniqueIdentifier, derive_tracking_uid(finding)),
    ]


def build_algorithm_items(relationship: str, report: Report) -> list[Dataset]:
    """Return the algorithm's name and version (TID 4019)."""
    return [
        build_text(relationship, codes.DCM.AlgorithmName, SOFTWARE_NAME),
        build_text(relationship, codes.DCM.AlgorithmVersion, get_algorithm_version(report)),
    ]


def build_morphology_items(relationship: str, finding: ReportedFinding) -> list[Dataset]:
    """Return the shape and the margin of `finding`, each only if it is known."""
    values = {
        _SHAPE: finding.shape and SHAPE_CONCEPTS[finding.shape],
        codes.DCM.Margins: finding.margin and MARGIN_CONCEPTS[finding.margin],
    }
    return [build_code(relationship, name, value) for name, value in values.items() if value]


def declare_template(identifier: str, container: Dataset) -> Dataset:
    """Declare that `container` follows the standard's template `identifier`, and return it."""
    container.ContentTemplateSequence = [
        build_dataset({"MappingResource": "DCMR", "TemplateIdentifier": identifier})
    ]
    return container


def build_document(
    study: AnalyzedStudy,
    root: Dataset,
    *,
    sop_class_uid: str,
    series_number: int,
    evidence: Iterable[Dataset],
) -> Dataset:
    """Return a complete, unverified SR. `evidence` includes every object that `root` references."""
    assert study.identity is not None
    study_uid = study.identity.StudyInstanceUID
    document = hd.SOPClass(
        study_instance_uid=study_uid,
        sop_class_uid=sop_class_uid,
        modality="SR",
        transfer_syntax_uid=ExplicitVRLittleEndian,
        **build_instance_arguments(series_number),
    )
    document.update(root)
    document.CompletionFlag = "COMPLETE"
    document.VerificationFlag = "UNVERIFIED"
    document.PerformedProcedureCodeSequence = []
    document.ReferencedPerformedProcedureStepSequence = []
    if requests := build_referenced_requests(study.identity):
        document.ReferencedRequestSequence = requests
    references = {
        "CurrentRequestedProcedureEvidenceSequence": [
            (item.SeriesInstanceUID, item.SOPClassUID, item.SOPInstanceUID) for item in evidence
        ],
        "PredecessorDocumentsSequence": [
            (earlier.series_instance_uid, earlier.sop_class_uid, earlier.sop_instance_uid)
            for earlier in study.replaces
            if earlier.sop_class_uid == sop_class_uid
        ],
    }
    for keyword, instances in references.items():
        if instances:
            setattr(document, keyword, [_build_study_reference(study_uid, instances)])
    return document


def _build_study_reference(study_uid: str, instances: Iterable[tuple[str, str, str]]) -> Dataset:
    by_series = defaultdict(list)
    for series_uid, sop_class_uid, sop_instance_uid in dict.fromkeys(instances):
        by_series[series_uid].append(build_sop_reference(sop_class_uid, sop_instance_uid))
    series = [
        build_dataset({"SeriesInstanceUID": series_uid, "ReferencedSOPSequence": references})
        for series_uid, references in by_series.items()
    ]
    return build_dataset({"StudyInstanceUID": study_uid, "ReferencedSeriesSequence": series})


def _attach_children(item: Dataset, children: Children) -> Dataset:
    if items := list(children):
        item.add_new("ContentSequence", "SQ", items)
    return item
