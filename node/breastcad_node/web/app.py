"""The web application. Only health, metrics, the login page and static files need no login."""

from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from fastapi.telemetry import TelemetryConfig
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from breastcad_node.jobs.database import Database
from breastcad_node.settings import Settings
from breastcad_node.web import api, login, monitoring, pages
from breastcad_node.web.errors import add_exception_handlers
from breastcad_node.web.health_endpoint import HealthEndpoint
from breastcad_node.web.metrics import NodeCollector
from breastcad_node.web.stow import StowEndpoint
lazy from breastcad_node.web.single_sign_on import enable_single_sign_on

MAX_FORM_BYTES = 16_384

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# Spans and logs would carry query strings, and so the names that were searched for, to any
# OpenTelemetry exporter that a site injects.
_NO_TELEMETRY = TelemetryConfig(
    tracing=False, metrics=False, logs=False, operation_spans=False, auto_configure=False
)


def create_app(
    settings: Settings, database: Database, list_failing_tasks: Callable[[], list[str]]
) -> FastAPI:
    """Build the dashboard, the API, /healthz and /metrics.

    `list_failing_tasks` returns the names of this process's periodic tasks whose last run failed.
    """
    # No OpenAPI pages: they load scripts from the internet.
    app = FastAPI(title="breastcad", openapi_url=None, telemetry=_NO_TELEMETRY)
    app.state.settings, app.state.database = settings, database
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_FORM_BYTES)
    add_exception_handlers(app)
    for router in (login.router, pages.router, monitoring.router, api.router):
        app.include_router(router)
    if settings.web.oidc:
        enable_single_sign_on(app, settings.web, settings.web.oidc)
    app.router.routes.extend(StowEndpoint().build_routes())
    app.mount("/static", StaticFiles(packages=[("breastcad_node.web", "static")]))

    @app.middleware("http")
    async def add_security_headers(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = await call_next(request)
        response.headers.update(_SECURITY_HEADERS)
        return response

    app.get("/healthz")(HealthEndpoint(settings, database, list_failing_tasks).respond)

    @app.get("/metrics")
    def get_metrics() -> Response:
        collector = NodeCollector(settings, database)
        return Response(generate_latest(collector), media_type=CONTENT_TYPE_LATEST)

    return app
