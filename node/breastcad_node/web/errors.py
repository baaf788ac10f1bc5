"""Exception handlers: JSON for API clients, and an explanatory page for browsers."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException

from breastcad_node.admin.admin_service import NotFoundError
from breastcad_node.admin.display import format_sentence
from breastcad_node.admin.permissions import PermissionDeniedError
from breastcad_node.jobs.actions import ActionError
from breastcad_node.jobs.database import DatabaseError
from breastcad_node.web.authentication import NotAuthenticatedError
from breastcad_node.web.templating import get_location, render_page

_STATUS_CODES: dict[type[Exception], int] = {
    NotAuthenticatedError: 401,
    PermissionDeniedError: 403,
    NotFoundError: 404,
    ActionError: 409,
    DatabaseError: 503,
}
_ROUTING_MESSAGES = {
    404: "there is nothing at this address",
    405: "this address belongs to a button, and cannot be opened or used in this way",
}
_TITLES = {403: "Not allowed", 405: "Not a page", 422: "Check what you entered"}
# By the prefix of pydantic's error type.
_EXPECTED_VALUES = {
    "date_": "a date such as 2027-01-31",
    "int_": "a whole number",
    "float_": "a number",
    "finite_": "a number",
    "bool_": "true or false",
    "enum": "one of {expected}",
    "literal_": "one of {expected}",
    "greater_than_equal": "at least {ge}",
    "less_than_equal": "at most {le}",
}


def add_exception_handlers(app: FastAPI) -> None:
    """Make `app` answer every expected error with a status code and an explanation."""
    for error_type in (*_STATUS_CODES, HTTPException, RequestValidationError):
        app.add_exception_handler(error_type, _respond_to_error)


def _respond_to_error(request: Request, error: Exception) -> Response:
    status_code, message = _describe_error(error)
    is_browser = "text/html" in request.headers.get("accept", "")
    if request.url.path.startswith("/api/") and not is_browser:
        challenge = {"WWW-Authenticate": "Bearer"} if status_code == 401 else None
        return JSONResponse({"detail": message}, status_code, challenge)
    if status_code == 401:
        location = get_location(request)
        if request.method != "GET" or location == "/":
            return RedirectResponse("/login", 303)
        return RedirectResponse(f"/login?{urlencode({'to': location})}", 303)
    context = {
        "title": _TITLES.get(status_code, HTTPStatus(status_code).phrase.capitalize()),
        "message": format_sentence(message),
    }
    return render_page(request, "error.html", context, status_code=status_code)


def _describe_error(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, _ROUTING_MESSAGES.get(error.status_code, error.detail)
        case RequestValidationError():
            if any(problem["loc"][0] == "path" for problem in error.errors()):
                return 404, _ROUTING_MESSAGES[404]
            return 422, "; ".join(map(_describe_invalid_parameter, error.errors()))
        case DatabaseError():  # its message names the server, which is not for every client
            return 503, "the database cannot be used; `breastcad check` says why"
    status_code = next(code for kind, code in _STATUS_CODES.items() if isinstance(error, kind))
    return status_code, str(error)


def _describe_invalid_parameter(problem: Mapping[str, Any]) -> str:
    name = f'"{problem["loc"][1]}"'
    for prefix, expected in _EXPECTED_VALUES.items():
        if problem["type"].startswith(prefix):
            expected = expected.format_map(problem.get("ctx", {}))
            return f"{name} must be {expected}, not {problem['input']!r}"
    descriptions = {"missing": "is missing", "extra_forbidden": "is not a known parameter"}
    return f"{name} {descriptions.get(problem['type'], 'is not valid')}"
