"""The interface between `pull` and the protocols that query and retrieve from an archive."""

from dataclasses import dataclass
from typing import Protocol, Self

from pydicom import Dataset

from breastcad.core.errors import BreastcadError
from breastcad_node.dicom.attributes import get_text
from breastcad_node.transport.ingest import Transfer

RETURN_KEYWORDS = (
    *("StudyInstanceUID", "AccessionNumber", "PatientID", "StudyDate"),
    *("ModalitiesInStudy", "NumberOfStudyRelatedInstances"),
)


class IncompleteResponseError(BreastcadError):
    """The archive answered, but not with everything that was requested."""


@dataclass(frozen=True)
class ArchivedStudy:
    """One match of a query. `modalities` is empty, and `instance_count` 0, if not reported."""

    attributes: dict[str, str]
    modalities: frozenset[str]
    instance_count: int

    @property
    def uid(self) -> str:
        """The Study Instance UID."""
        return self.attributes["StudyInstanceUID"]

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Read the `RETURN_KEYWORDS` of a C-FIND or QIDO-RS match."""
        attributes = {keyword: get_text(dataset, keyword) for keyword in RETURN_KEYWORDS}
        modalities = dataset.get("ModalitiesInStudy") or ()
        count = attributes["NumberOfStudyRelatedInstances"]
        return cls(
            attributes,
            frozenset(modalities.split("\\") if isinstance(modalities, str) else modalities),
            int(count) if count.isdecimal() else 0,
        )


class Archive(Protocol):
    """A client for one source. Both methods raise `PeerUnavailableError` or the error above."""

    def find_studies(self, keys: dict[str, str]) -> list[ArchivedStudy]:
        """Return every study that matches `keys`, which are values by DICOM keyword."""

    def retrieve_study(self, study: ArchivedStudy, transfer: Transfer) -> None:
        """Bring all objects of `study` to this node: through `transfer`, or through its port."""
