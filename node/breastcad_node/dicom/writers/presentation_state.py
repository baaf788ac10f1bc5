"""Grayscale softcopy presentation states: outlines and labels that viewers draw over images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset

from breastcad.core.geometry import Floats
from breastcad_node.dicom.attributes import get_term
from breastcad_node.dicom.coordinates import (
    close_polygon,
    get_slice_range,
    get_stored_spacing_mm,
    trace_slice_outlines,
)
from breastcad_node.dicom.study import AnalyzedStudy
from breastcad_node.dicom.uids import derive_tracking_uid
from breastcad_node.dicom.writers.display_attributes import (
    get_modality_lut,
    get_presentation_lut,
    get_voi_lut,
)
from breastcad_node.dicom.writers.instance import (
    CONTENT_DESCRIPTION,
    CONTENT_LABEL,
    MARK_COLOR,
    add_shared_attributes,
    build_instance_arguments,
)
from breastcad_node.dicom.writers.references import (
    build_dataset,
    build_placeholder_image,
    is_image_of,
    replace_placeholder_references,
)
from breastcad_node.reporting.labels import RESEARCH_USE, SOFTWARE_NAME
from breastcad_node.reporting.report import Report, ReportedFinding
from breastcad_node.reporting.statements import (
    build_finding_label,
    build_headline,
    describe_assessment,
    describe_scope,
)

_SERIES_BASE = 9400
_BANNER_BOX = (0.02, 0.88, 0.98, 1.0)  # Left, top, right and bottom, as fractions of the display.


@dataclass(frozen=True, eq=False)
class _AnnotatedImage:
    """One image or frame, and each finding's graphics on it: polylines, or one point."""

    header: Dataset
    placeholder: Dataset
    spacing_mm: Floats
    graphics: Sequence[tuple[ReportedFinding, Sequence[Floats]]]

    @property
    def display_attributes(self) -> dict[str, Any]:
        return {**get_modality_lut(self.header), **get_presentation_lut(self.header)}

    @property
    def aspect_ratio(self) -> tuple[int, int]:
        ratio = Fraction(float(self.spacing_mm[0] / self.spacing_mm[1]))
        return ratio.limit_denominator(50).as_integer_ratio()

    @property
    def state_key(self) -> tuple[Any, ...]:
        """The values that all images of one presentation state must share."""
        shape = self.placeholder.Rows, self.placeholder.Columns
        return shape, self.aspect_ratio, self.display_attributes


def build_presentation_states(study: AnalyzedStudy) -> Iterator[Dataset]:
    """Yield states for every searched monochrome image. Each has the first line as a banner."""
    images = filter(_is_monochrome, _annotate_images(study))
    groups = groupby(images, key=lambda image: image.state_key)
    for series_number, (_, group) in enumerate(groups, _SERIES_BASE + 1):
        state = _build_state(study.report, list(group), series_number)
        yield add_shared_attributes(state, study, "Overlay")


def _is_monochrome(image: _AnnotatedImage) -> bool:
    return get_term(image.header, "PhotometricInterpretation") in ("", "MONOCHROME1", "MONOCHROME2")


def _annotate_images(study: AnalyzedStudy) -> Iterator[_AnnotatedImage]:
    for source in study.mammograms:
        yield _AnnotatedImage(
            source.header,
            build_placeholder_image(source.header, source.image.stored_shape),
            get_stored_spacing_mm(source.image),
            [
                (item, [close_polygon(item.outline) if item.outline else np.array([item.center])])
                for item in study.report.get_cued_findings(source.image.id)
            ],
        )
    for scan in study.volumes:
        findings = study.report.get_cued_findings(scan.volume.id)
        for index, header in enumerate(scan.headers):
            yield _AnnotatedImage(
                header,
                build_placeholder_image(header, scan.volume.hu.shape),
                scan.volume.to_patient.steps[1:],
                [(item, _trace_graphics(study, item, header, index)) for item in findings],
            )


def _trace_graphics(
    study: AnalyzedStudy, finding: ReportedFinding, header: Dataset, slice_index: int
) -> list[Floats]:
    if region := study.get_region(finding):
        is_spanned = slice_index in get_slice_range(region)
        return trace_slice_outlines(region, slice_index) if is_spanned else []
    return [np.array([finding.center])] if is_image_of(header, finding) else []


def _build_state(report: Report, images: Sequence[_AnnotatedImage], series_number: int) -> Dataset:
    layer = hd.pr.GraphicLayer(CONTENT_LABEL, 1, display_color=MARK_COLOR)
    placeholders = [image.placeholder for image in images]
    state = hd.pr.GrayscaleSoftcopyPresentationState(
        placeholders,
        content_label=CONTENT_LABEL,
        content_description=CONTENT_DESCRIPTION,
        graphic_layers=[layer],
        graphic_annotations=[
            _build_banner(report, placeholders[0], layer),
            *(
                _build_annotation(report, image.placeholder, layer, finding, graphics)
                for image in images
                for finding, graphics in image.graphics
                if graphics
            ),
        ],
        **build_instance_arguments(series_number),
    )
    del state.GraphicAnnotationSequence[0].ReferencedImageSequence  # So it applies to all images.
    state.Laterality = None
    state.update(build_dataset(images[0].display_attributes))
    (displayed_area,) = state.DisplayedAreaSelectionSequence
    displayed_area.PresentationPixelAspectRatio = list(images[0].aspect_ratio)
    if voi_luts := list(_build_voi_luts(images)):
        state.SoftcopyVOILUTSequence = voi_luts
    replace_placeholder_references(state, placeholders, [image.header for image in images])
    return state


def _build_banner(
    report: Report, image: Dataset, layer: hd.pr.GraphicLayer
) -> hd.pr.GraphicAnnotation:
    lines = (
        f"{SOFTWARE_NAME}, {RESEARCH_USE}. {build_headline(report)}",
        describe_assessment(report),
        describe_scope(report.looks_for),
    )
    text = hd.pr.TextObject("\r\n".join(filter(None, lines)), "DISPLAY", bounding_box=_BANNER_BOX)
    return hd.pr.GraphicAnnotation([image], layer, text_objects=[text])


def _build_annotation(
    report: Report,
    image: Dataset,
    layer: hd.pr.GraphicLayer,
    finding: ReportedFinding,
    graphics: Sequence[Floats],
) -> hd.pr.GraphicAnnotation:
    lowest_point = tuple(graphics[0][graphics[0][:, 1].argmax()])
    label = hd.pr.TextObject(
        build_finding_label(report, finding),
        "PIXEL",
        anchor_point=lowest_point,
        anchor_point_visible=False,
    )
    objects = [
        hd.pr.GraphicObject(
            "POINT" if len(points) == 1 else "POLYLINE",
            points,
            "PIXEL",
            tracking_id=finding.name,
            tracking_uid=derive_tracking_uid(finding),
        )
        for points in graphics
    ]
    return hd.pr.GraphicAnnotation([image], layer, graphic_objects=objects, text_objects=[label])


def _build_voi_luts(images: Sequence[_AnnotatedImage]) -> Iterator[Dataset]:
    for voi_lut, group in groupby(images, key=lambda image: get_voi_lut(image.header)):
        if voi_lut:
            references = hd.ReferencedImageSequence([image.placeholder for image in group])
            yield build_dataset({**voi_lut, "ReferencedImageSequence": references})
