"""CDD-CESM (Khaled 2022): digital low-energy mammograms with outlines and free-text findings.

An outline has no type: it may enclose a mass, a lymph node, calcifications or thickened skin.
The reader infers the type from the findings and from each outline's geometry.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from breastcad.core.cases import LabeledCase, Lesion, Outcome
from breastcad.core.geometry import Region
from breastcad.core.images import Mammogram
from breastcad.datasets.birads_terms import parse_margin, parse_shape
from breastcad.datasets.collection_files import (
    Split,
    TableRow,
    get_breast_outcomes,
    get_density,
    get_worst_outcome,
    map_patients,
    read_split,
    read_view,
)
from breastcad.training.run import TrainingRun

SOURCE = "cdd-cesm"

_MASS_LENGTH_RANGE_MM = (5, 110)
_MIN_MASS_SOLIDITY = 0.6
_MAX_MASS_ELONGATION = 3
_ELLIPSE_VERTEX_COUNT = (
    16  # The collection stores a drawn ellipse as a convex polygon of this size.
)
_SURROUND_MM = 5
_FINE_CALCIFICATIONS = re.compile("microcalc|(punctate|scattered) calc|calcific foci")
_MAX_MACROCALCIFICATION_MM = 10
_MIN_SKIN_LENGTH_MM = 110


def read_cdd_cesm(
    directory: Path, split: Split, run: TrainingRun | None = None
) -> list[LabeledCase[Mammogram]]:
    """Read the patients of `split` from the collection in `directory`."""

    def read_case(rows: list[TableRow]) -> LabeledCase[Mammogram]:
        images, lesions, unlocated = [], list[Lesion](), set()
        for row in rows:
            spacing_mm = (float(row["mm"]), float(row["mm"]))
            image = read_view(directory / "images" / f"{row['image']}.webp", row, spacing_mm)
            images.append(image)
            if row["outcome"] != Outcome.NORMAL:
                image_lesions = list(_read_lesions(row, image))
                lesions.extend(image_lesions)
                if not image_lesions:
                    unlocated.add(image.id)
        cancer_findings = [row["findings"] for row in rows if row["outcome"] == Outcome.MALIGNANT]
        return LabeledCase(
            patient=rows[0]["patient"],
            source=SOURCE,
            outcome=get_worst_outcome(row["outcome"] for row in rows),
            images=tuple(images),
            lesions=tuple(lesions),
            unlocated=frozenset(unlocated),
            calcifications_only=_are_only_calcifications(" ".join(cancer_findings).lower()),
            breast_outcomes=get_breast_outcomes(rows),
            density=get_density(rows),
            scanner=rows[0]["machine"],
        )

    return map_patients(read_case, read_split(directory, split), run)


def _are_only_calcifications(findings: str) -> bool:
    return "calcif" in findings and not re.search("mass|asymmetr|distortion|density", findings)


def _read_lesions(row: TableRow, image: Mammogram) -> Iterator[Lesion]:
    """Yield a lesion for each outline. Its outcome is None unless it is a mass or the only one."""
    findings = row["findings"].lower()
    polygons = [np.array(vertices, np.int32) for vertices in json.loads(row["outlines"] or "[]")]
    outlines = [
        (polygon, region) for polygon in polygons if (region := _rasterize_polygon(polygon, image))
    ]

    mass_mentions = re.findall(r"\bmass(?:es)?\b", findings)
    masses = [
        region
        for polygon, region in outlines
        if mass_mentions
        and _is_compact(polygon, float(row["mm"]))
        and not (_is_ellipse(polygon) and "calcif" in findings and len(outlines) > 1)
    ]
    if masses and mass_mentions == ["mass"]:
        masses = [max(masses, key=lambda region: _compute_conspicuity(region, image))]

    words = re.findall(r"\w+", findings) if len(mass_mentions) == 1 else []
    for polygon, region in outlines:
        is_mass = region in masses
        yield Lesion(
            image.id,
            region,
            Outcome(row["outcome"]) if is_mass or len(outlines) == 1 else None,
            traced=is_mass and not _is_ellipse(polygon),
            is_mass=is_mass,
            shape=parse_shape(words) if is_mass else None,
            margin=parse_margin(words) if is_mass else None,
            has_calcifications=bool(_FINE_CALCIFICATIONS.search(findings))
            and _may_outline_cluster(polygon, float(row["mm"])),
        )


def _rasterize_polygon(polygon: NDArray[np.int32], image: Mammogram) -> Region | None:
    """Rasterize a polygon of stored (x, y) vertices on the grid of `image`."""
    fraction_bits = 4
    vertices = image.to_stored.inverse(polygon[:, ::-1])[:, ::-1] * 2**fraction_bits
    mask = np.zeros(image.pixels.shape, np.uint8)
    cv2.fillPoly(mask, [np.rint(vertices).astype(np.int32)], 1, shift=fraction_bits)
    return Region.from_mask(mask > 0) if mask.any() else None


def _compute_solidity(polygon: NDArray[np.int32]) -> float:
    return cv2.contourArea(polygon) / max(cv2.contourArea(cv2.convexHull(polygon)), 1)


def _is_ellipse(polygon: NDArray[np.int32]) -> bool:
    return len(polygon) == _ELLIPSE_VERTEX_COUNT and _compute_solidity(polygon) > 0.98


def _is_compact(polygon: NDArray[np.int32], spacing_mm: float) -> bool:
    """Return False for the outlines of thickened skin, scars, ducts and diffuse regions."""
    width_mm, length_mm = np.sort(cv2.minAreaRect(polygon)[1]) * spacing_mm
    return bool(
        _compute_solidity(polygon) > _MIN_MASS_SOLIDITY
        and length_mm < _MAX_MASS_ELONGATION * width_mm
        and _MASS_LENGTH_RANGE_MM[0] <= length_mm <= _MASS_LENGTH_RANGE_MM[1]
    )


def _may_outline_cluster(polygon: NDArray[np.int32], spacing_mm: float) -> bool:
    """Return False for the ellipse around one coarse calcification, and for thickened skin."""
    length_mm = max(cv2.minAreaRect(polygon)[1]) * spacing_mm
    if _is_ellipse(polygon):
        return length_mm > _MAX_MACROCALCIFICATION_MM
    return length_mm < _MIN_SKIN_LENGTH_MM or _compute_solidity(polygon) > _MIN_MASS_SOLIDITY


def _compute_conspicuity(region: Region, image: Mammogram) -> float:
    """Return the contrast of `region` with its surround, weighted by its diameter."""
    mask = region.dense(image.pixels.shape)
    kernel = np.ones((2 * round(_SURROUND_MM / image.spacing_mm) + 1,) * 2, np.uint8)
    surround = (cv2.dilate(mask.view(np.uint8), kernel) > 0) & ~mask
    return float(image.pixels[mask].mean() - image.pixels[surround].mean()) * region.size**0.5
