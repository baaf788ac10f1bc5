"""The `Archive` that queries by QIDO-RS and retrieves by WADO-RS."""

from contextlib import closing
from typing import Any

from pydantic import TypeAdapter
from pydicom import Dataset

from breastcad_node.settings import Source
from breastcad_node.transport.archive import (
    RETURN_KEYWORDS,
    ArchivedStudy,
    IncompleteResponseError,
)
from breastcad_node.transport.dicomweb.multipart import (
    DICOM_JSON,
    MULTIPART_DICOM,
    MultipartError,
    MultipartReceiver,
)
from breastcad_node.transport.http_client import HttpClient, describe_status, read_body
from breastcad_node.transport.ingest import Transfer
from breastcad_node.transport.messages import PeerUnavailableError

PAGE_SIZE = 100
_MATCHES_JSON = TypeAdapter(list[dict[str, Any]])


class WebArchive:
    """Raises `SettingsError` if the source's TLS files cannot be used."""

    def __init__(self, source: Source) -> None:
        assert source.url
        self._client = HttpClient(source.url, source.tls, source.token)

    def find_studies(self, keys: dict[str, str]) -> list[ArchivedStudy]:
        """Read pages until one has nothing new. A short page may only be the server's cap."""
        studies: dict[str, ArchivedStudy] = {}
        offset = 0
        while True:
            page, has_more = self._read_page(keys, offset)
            new_studies = {study.uid: study for study in page if study.uid not in studies}
            if not new_studies:
                if has_more or len(page) >= PAGE_SIZE:
                    raise IncompleteResponseError(f"it returned no matches past the first {offset}")
                return list(studies.values())
            studies |= new_studies
            offset += len(page)

    def retrieve_study(self, study: ArchivedStudy, transfer: Transfer) -> None:
        """See `Archive.retrieve_study`."""
        headers = {"Accept": f"{MULTIPART_DICOM}; transfer-syntax=*"}
        with self._client.request("GET", f"studies/{study.uid}", headers=headers) as response:
            if response.status_code != 200:
                raise IncompleteResponseError(describe_status(response.status_code))
            try:
                receiver = MultipartReceiver(transfer, response.headers.get("Content-Type", ""))
                with closing(receiver):
                    for chunk in response.iter_bytes():
                        receiver.write(chunk)
                    receiver.finish()
            except MultipartError as error:
                raise IncompleteResponseError(f"its response is unusable: {error}") from None
        for result in receiver.results:
            if result.error:
                raise IncompleteResponseError(f"an object was not stored here: {result.error}")
        if (count := len(receiver.results)) < study.instance_count:
            raise IncompleteResponseError(f"it sent {count} of {study.instance_count} objects")

    def _read_page(self, keys: dict[str, str], offset: int) -> tuple[list[ArchivedStudy], bool]:
        """Return the matches from `offset` on, and whether the server warns that it has more."""
        # For some queries Orthanc applies the limit before the offset, so a fixed limit would make
        # its second page empty.
        paging = {"limit": str(offset + PAGE_SIZE), "offset": str(offset)}
        parameters = keys | paging | {"includefield": ",".join(RETURN_KEYWORDS)}
        with self._client.request(
            "GET", "studies", headers={"Accept": DICOM_JSON}, parameters=parameters
        ) as response:
            if response.status_code not in (200, 204):
                raise PeerUnavailableError(describe_status(response.status_code))
            body = read_body(response) if response.status_code == 200 else b"[]"
        try:
            datasets = [*map(Dataset.from_json, _MATCHES_JSON.validate_json(body))]
        except ValueError, TypeError, LookupError, AttributeError:
            raise IncompleteResponseError("its response is not a list of studies") from None
        has_more = "additional results" in response.headers.get("Warning", "")
        return [*map(ArchivedStudy.from_dataset, datasets)], has_more
