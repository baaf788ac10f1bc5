"""`/healthz`: whether an image could be stored and delivered now, within a fixed time."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future

from fastapi.responses import JSONResponse

from breastcad_node.admin.health import Health, probe_database
from breastcad_node.admin.status import find_storage_problem, read_status
from breastcad_node.jobs.database import Database, DatabaseError
from breastcad_node.jobs.states import ProcessRole
from breastcad_node.settings import Settings

TIMEOUT_SECONDS = 3

_STATUS_CODES = {"ok": 200, "degraded": 200, "failing": 503}

type _Diagnosis = tuple[str, list[str]]


class HealthEndpoint:
    """Answers "failing" for this process's faults, and "degraded" for those elsewhere.

    Only "failing" has status 503: an orchestrator must not restart a listener, or take it out of
    service, because the PACS is down.
    """

    def __init__(
        self, settings: Settings, database: Database, list_failing_tasks: Callable[[], list[str]]
    ) -> None:
        self._settings, self._database = settings, database
        self._list_failing_tasks = list_failing_tasks
        self._probe: Future[_Diagnosis] | None = None

    async def respond(self) -> JSONResponse:
        """Wait up to `TIMEOUT_SECONDS` for a probe, which concurrent requests share."""
        if self._probe is None or self._probe.done():
            self._probe = Future()
            self._probe.set_running_or_notify_cancel()
            # A daemon thread, since a probe of a hung volume never returns.
            threading.Thread(target=self._run_probe, args=(self._probe,), daemon=True).start()
        try:
            probe = asyncio.wrap_future(self._probe)
            status, failing = await asyncio.wait_for(probe, TIMEOUT_SECONDS)
        except TimeoutError:
            status, failing = "failing", ["timeout"]
        content = {"status": status, "failing": failing} if failing else {"status": status}
        return JSONResponse(content, _STATUS_CODES[status])

    def _run_probe(self, future: Future[_Diagnosis]) -> None:
        try:
            future.set_result(self._diagnose())
        except DatabaseError:
            future.set_result(("failing", ["database"]))
        except Exception as error:
            future.set_exception(error)

    def _diagnose(self) -> _Diagnosis:
        probe_database(self._database)
        if find_storage_problem(self._settings):
            return "failing", ["storage"]
        if failing_tasks := self._list_failing_tasks():
            return "failing", failing_tasks
        status = read_status(self._settings, self._database)
        missing_roles = [role for role, count in status.alive.items() if not count]
        failing = [
            *(f"no {role}" for role in missing_roles if role != ProcessRole.WEB),
            *(f"process {each.name}" for each in status.processes if each.health is Health.BAD),
            *(
                f"destination {each.name}"
                for each in status.destinations
                if each.health is Health.BAD
            ),
        ]
        return "degraded" if failing else "ok", failing
