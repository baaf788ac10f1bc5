"""STOW-RS (PS3.18 section 10.5): `POST /dicomweb/studies`, streamed to the spool."""

import sys
from collections.abc import Sequence
from contextlib import closing

import anyio
from fastapi.concurrency import contextmanager_in_threadpool
from pydicom import Dataset
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from breastcad_node.admin.admin_service import AdminService
from breastcad_node.admin.permissions import PermissionDeniedError
from breastcad_node.jobs.database import DatabaseError
from breastcad_node.settings import Origin
from breastcad_node.storage.spool import Spool
from breastcad_node.transport.dicomweb.multipart import (
    DICOM_JSON,
    MediaTypeError,
    MultipartError,
    MultipartReceiver,
    PartResult,
)
from breastcad_node.transport.dimse.commitment import build_reference_item
from breastcad_node.transport.dimse.listener import get_failure_status
from breastcad_node.transport.ingest import Ingest, StorageUnavailableError
from breastcad_node.web.authentication import NotAuthenticatedError, authenticate_bearer

_RETRY_HEADERS = {"Retry-After": "15"}
_STATUS_CODES: dict[type[Exception], int] = {
    NotAuthenticatedError: 401,
    PermissionDeniedError: 403,
    MediaTypeError: 415,
    MultipartError: 400,
}


class StowEndpoint:
    """Applies the listener's limits: object size, concurrent transfers and idle time."""

    def __init__(self) -> None:
        self._open_count = 0

    def build_routes(self) -> list[Route]:
        """Return the routes, which are exempt from the size limit of forms."""
        return [
            Route(path, self._respond, methods=["POST"], max_body_size=sys.maxsize)
            for path in ("/dicomweb/studies", "/dicomweb/studies/{study_uid}")
        ]

    async def _respond(self, request: Request) -> Response:
        try:
            admin = await run_in_threadpool(authenticate_bearer, request)
            await run_in_threadpool(admin.authorize_store)
            if self._open_count >= (limit := admin.settings.listener.max_associations):
                return _build_error(503, f"max_associations = {limit} requests are open")
            self._open_count += 1
            try:
                return _build_response(await _receive_objects(request, admin))
            finally:
                self._open_count -= 1
        except tuple(_STATUS_CODES) as error:
            return _build_error(_STATUS_CODES[type(error)], str(error))
        except TimeoutError, ClientDisconnect:
            return _build_error(408, "the body stopped arriving")
        except DatabaseError:
            return _build_error(503, "the job table cannot be used")


async def _receive_objects(request: Request, admin: AdminService) -> list[PartResult]:
    settings, chunks = admin.settings, request.stream()
    ingest = Ingest(settings, Spool(settings.data_dir), admin.database)
    async with contextmanager_in_threadpool(
        ingest.run_transfer(
            sender=admin.actor.name,
            address=admin.actor.origin,
            origin=Origin.STOW_RS,
            study_uid=request.path_params.get("study_uid"),
        )
    ) as transfer:
        with closing(MultipartReceiver(transfer, request.headers.get("content-type", ""))) as parts:
            while True:
                with anyio.fail_after(settings.listener.idle_seconds):
                    chunk = await anext(chunks, None)
                if chunk is None:
                    parts.finish()
                    return parts.results
                await run_in_threadpool(parts.write, chunk)


def _build_response(results: Sequence[PartResult]) -> Response:
    sequences: dict[str, list[Dataset]] = {}
    for result in results:
        item = build_reference_item(result.reference) if result.reference else Dataset()
        keyword = "ReferencedSOPSequence"
        if result.error:
            item.FailureReason = get_failure_status(result.error)
            keyword = "FailedSOPSequence" if result.reference else "OtherFailuresSequence"
        sequences.setdefault(keyword, []).append(item)
    response = Dataset()
    for keyword, items in sequences.items():
        setattr(response, keyword, items)
    errors = [result.error for result in results if result.error]
    status_code = 202 if errors else 200
    if len(errors) == len(results):
        is_transient = any(isinstance(error, StorageUnavailableError) for error in errors)
        status_code = 503 if is_transient else 409
    headers = _RETRY_HEADERS if status_code == 503 else None
    return JSONResponse(response.to_json_dict(), status_code, headers, DICOM_JSON)


def _build_error(status_code: int, message: str) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: _RETRY_HEADERS}.get(status_code)
    return JSONResponse({"detail": message}, status_code, headers)
