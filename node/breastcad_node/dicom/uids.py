"""UIDs under the root 2.25, which belongs to no organization (PS3.5 B.2)."""

import uuid

from breastcad_node.reporting.report import ReportedFinding


def generate_uid() -> str:
    """Return a random UID."""
    return f"2.25.{uuid.uuid4().int}"


def derive_uid(name: str) -> str:
    """Return a UID that depends only on `name`."""
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, name).int}"


def derive_tracking_uid(finding: ReportedFinding) -> str:
    """Return the UID that identifies `finding` in every object that shows it.

    The views of one lesion get different UIDs, because OHIF draws one outline for each UID.
    """
    return derive_uid(f"{finding.image_id} {finding.lesion} {finding.score} {finding.center}")
