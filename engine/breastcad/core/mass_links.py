"""The link from a calcification cluster to the mass that contains it."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from breastcad.core.categories import FindingKind
from breastcad.core.findings import Finding, MammogramFinding


def link_to_masses(findings: Sequence[Finding]) -> list[Finding]:
    """Return `findings`, with `mass_lesion` set on each cluster that lies in a cued mass.

    Two lesions can overlap on one projection only, so the cluster's center must be inside the
    mass's outline on every image that shows both. Lesion numbers must be unique among `findings`.
    """
    planar = [finding for finding in findings if isinstance(finding, MammogramFinding)]
    masses = [item for item in planar if item.kind is FindingKind.MASS and item.cued]
    clusters = [item for item in planar if item.kind is FindingKind.CALCIFICATIONS]
    is_contained: dict[tuple[int, int], bool] = {}
    for cluster in clusters:
        for mass in masses:
            if mass.image_id == cluster.image_id:
                key = cluster.lesion, mass.lesion
                is_contained[key] = is_contained.get(key, True) and _contains_center(mass, cluster)
    mass_lesions = {
        cluster: mass for (cluster, mass), flag in reversed(is_contained.items()) if flag
    }
    return [
        replace(finding, mass_lesion=mass_lesions[finding.lesion])
        if isinstance(finding, MammogramFinding) and finding.lesion in mass_lesions
        else finding
        for finding in findings
    ]


def _contains_center(mass: MammogramFinding, cluster: MammogramFinding) -> bool:
    if mass.outline is None:
        return False
    center = cluster.center.astype(float).tolist()
    return cv2.pointPolygonTest(mass.outline.astype(np.float32), center, measureDist=False) >= 0
