"""Streams each part of a multipart/related body to `Ingest`, for STOW-RS and WADO-RS alike."""

from dataclasses import dataclass
from email.message import Message

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError

from breastcad.core.errors import BreastcadError
from breastcad_node.jobs.commitments import InstanceReference
from breastcad_node.transport.ingest import IncomingObject, IngestError, Transfer

DICOM_JSON = "application/dicom+json"
MULTIPART_DICOM = 'multipart/related; type="application/dicom"'
MAX_PART_COUNT = 100_000


class MultipartError(BreastcadError):
    """The body is malformed, or ends early."""


class MediaTypeError(MultipartError):
    """The body is not a series of DICOM Part 10 files."""


@dataclass(frozen=True)
class PartResult:
    """What became of one part. `reference` is None if the part does not identify itself."""

    reference: InstanceReference | None
    error: IngestError | None = None


class MultipartReceiver:
    """Commits each part to `transfer` as it ends. A part that fails does not stop the others."""

    def __init__(self, transfer: Transfer, content_type: str) -> None:
        self.results: list[PartResult] = []
        self._transfer, self._has_ended = transfer, False
        self._incoming: IncomingObject | None = None
        self._error: IngestError | None = None
        try:
            self._parser = MultipartParser(
                _parse_boundary(content_type),
                {
                    "on_headers_finished": self._begin_part,
                    "on_part_data": self._write_part,
                    "on_part_end": self._end_part,
                    "on_end": self._end_body,
                },
            )
        except FormParserError, UnicodeError:
            raise MultipartError("the boundary in Content-Type is not valid") from None

    def write(self, chunk: bytes) -> None:
        """Parse the next `chunk` of the body. Raises `MultipartError`."""
        try:
            self._parser.write(chunk)
        except FormParserError:
            raise MultipartError(f"part {len(self.results) + 1} of the body is malformed") from None

    def finish(self) -> None:
        """Raise `MultipartError` unless the body had a part, and its closing boundary."""
        if not self._has_ended:
            raise MultipartError("the body ends before its closing boundary")
        if not self.results:
            raise MultipartError("the body has no part")

    def close(self) -> None:
        """Discard the part that is being received, if there is one."""
        if incoming := self._incoming:
            self._incoming = None
            incoming.close()

    def _begin_part(self) -> None:
        if len(self.results) >= MAX_PART_COUNT:
            raise MultipartError(f"the body has more than {MAX_PART_COUNT} parts")
        try:
            self._incoming, self._error = self._transfer.open_object(), None
        except IngestError as error:
            self._error = error

    def _write_part(self, data: bytes, start: int, end: int) -> None:
        try:
            if self._incoming and not self._error:
                self._incoming.write(memoryview(data)[start:end])
        except IngestError as error:
            self._error = error

    def _end_part(self) -> None:
        incoming, reference = self._incoming, None
        try:
            if incoming and not self._error:
                reference = incoming.commit()
        except IngestError as error:
            self._error = error
        if incoming and self._error:
            reference = incoming.read_reference()
        self.results.append(PartResult(reference, self._error))
        self.close()

    def _end_body(self) -> None:
        self._has_ended = True


def _parse_boundary(content_type: str) -> str:
    headers = Message()
    headers["Content-Type"] = content_type
    part_type = str(headers.get_param("type", "application/dicom")).lower()
    if (headers.get_content_type(), part_type) != ("multipart/related", "application/dicom"):
        raise MediaTypeError(f"Content-Type must be {MULTIPART_DICOM}")
    if not (boundary := headers.get_boundary()):
        raise MultipartError("Content-Type has no boundary")
    return boundary
