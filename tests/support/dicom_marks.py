"""Marks as viewers save them. Points are DICOM's (column, row), or patient millimetres."""

import highdicom as hd
import numpy as np
from pydicom import uid
from pydicom.sr.codedict import codes

from tests.support.dicom_studies import add_file_meta, make_code_sequence, make_item, set_attributes

_IDENTITY = ("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyInstanceUID")


def make_reference(image, frame=None):
    return make_item(
        ReferencedSOPClassUID=image.SOPClassUID,
        ReferencedSOPInstanceUID=image.SOPInstanceUID,
        ReferencedFrameNumber=frame,
    )


def make_content_item(relationship, value_type, name=None, children=None, **attributes):
    return make_item(
        RelationshipType=relationship,
        ValueType=value_type,
        ConceptNameCodeSequence=name and make_code_sequence(name),
        ContentSequence=children,
        **attributes,
    )


def make_scoord(kind, points, image, *, frame=None, name=None):
    graphic = {"GraphicType": kind, "GraphicData": np.ravel(points).astype(float).tolist()}
    if np.shape(points)[-1] == 3:
        graphic["ReferencedFrameOfReferenceUID"] = image.FrameOfReferenceUID
        return make_content_item("INFERRED FROM", "SCOORD3D", name, **graphic)
    source = make_content_item(
        "SELECTED FROM", "IMAGE", ReferencedSOPSequence=[make_reference(image, frame)]
    )
    return make_content_item("INFERRED FROM", "SCOORD", name, [source], **graphic)


def make_measurement(*coordinates, name="410668003", label="Cornerstone3DTools@^0.1.0:Length"):
    """A group as OHIF writes it: each graphic, without a name, below a number."""
    numbers = [make_content_item("CONTAINS", "NUM", name, [each]) for each in coordinates]
    tracking = make_content_item("HAS OBS CONTEXT", "TEXT", "112039", TextValue=label)
    return make_content_item("CONTAINS", "CONTAINER", "125007", [tracking, *numbers])


def make_report(image, *groups, observer=None, **changes):
    person = make_content_item("HAS OBS CONTEXT", "PNAME", "121008", PersonName="unknown^unknown")
    tree = [observer or person, make_content_item("CONTAINS", "CONTAINER", "126010", list(groups))]
    report = _make_sibling_instance(image, uid.EnhancedSRStorage, "SR")
    return set_attributes(report, ValueType="CONTAINER", ContentSequence=tree, **changes)


def make_length_report(image, ends, **changes):
    """A report with one line, as OHIF's length tool makes it."""
    return make_report(image, make_measurement(make_scoord("POLYLINE", ends, image)), **changes)


def make_graphic(kind, points, units="PIXEL", **attributes):
    data = np.ravel(points).astype(float).tolist()
    return make_item(GraphicAnnotationUnits=units, GraphicType=kind, GraphicData=data, **attributes)


def make_presentation_state(images, *graphics, annotation=None, **changes):
    """A presentation state of `images`, whose one annotation is on them all."""
    series = make_item(ReferencedImageSequence=[make_reference(image) for image in images])
    return set_attributes(
        _make_sibling_instance(images[0], uid.GrayscaleSoftcopyPresentationStateStorage, "PR"),
        ReferencedSeriesSequence=[series],
        GraphicAnnotationSequence=[
            make_item(GraphicObjectSequence=list(graphics), **annotation or {})
        ],
        **changes,
    )


def make_segmentation(
    images, labels, kind="BINARY", *, algorithm="MANUAL", category=None, **options
):
    """`labels` has each segment's number, on the grid of `images` unless `options` give one."""
    segments = [
        hd.seg.SegmentDescription(
            number,
            f"Lesion {number}",
            category or codes.SCT.MorphologicallyAbnormalStructure,
            codes.SCT.Mass,
            algorithm,
            hd.AlgorithmIdentificationSequence("Brush", codes.DCM.ArtificialIntelligence, "1"),
        )
        for number in range(1, int(labels.max()) + 1)
    ]
    equipment = dict.fromkeys(
        ("manufacturer", "manufacturer_model_name", "software_versions", "device_serial_number"),
        "Viewer",
    )
    uids = (uid.generate_uid(), 99, uid.generate_uid(), 1)
    return hd.seg.Segmentation(
        images, labels.astype(np.uint8), kind, segments, *uids, **equipment, **options
    )


def make_ring(center, radius, corners=24):
    """A closed polyline."""
    angles = np.linspace(0, 2 * np.pi, corners + 1)
    return center + radius * np.column_stack([np.cos(angles), np.sin(angles)])


def _make_sibling_instance(image, sop_class, modality):
    dataset = make_item(
        **{keyword: image[keyword].value for keyword in _IDENTITY},
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        Modality=modality,
        Manufacturer="Unspecified",
    )
    return add_file_meta(dataset)
