"""The monitoring page, and its routes in the API."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from breastcad_node.admin.admin_service import ActionResult, AdminService
from breastcad_node.admin.monitoring.challenger import ChallengerComparison, compare_challenger
from breastcad_node.admin.monitoring.drift import ModelWarning, find_model_warnings
from breastcad_node.admin.monitoring.measures import MEASURES
from breastcad_node.admin.monitoring.outcomes import Accuracy, read_accuracy
from breastcad_node.admin.monitoring.trends import Grouping, Trends, read_trends
from breastcad_node.admin.monitoring.validation_figures import read_validation_figures
from breastcad_node.web.authentication import LOGIN_REQUIRED, CurrentAdmin
from breastcad_node.web.charts import (
    MIN_POINT_EXAMS,
    build_density_chart,
    build_score_chart,
    build_trend_chart,
)
from breastcad_node.web.query_parameters import Parameters
from breastcad_node.web.templating import render_page, run_action

router = APIRouter(dependencies=[LOGIN_REQUIRED])


class MonitoringParameters(Parameters):
    by: Grouping = Grouping.SCANNER
    days: Annotated[int, Field(ge=1, le=730)] = 30
    modality: Literal["MG", "CT"] = "MG"


class BaselineParameters(Parameters):
    scanner: Annotated[str, Field(max_length=200)] = ""


@dataclass(frozen=True, kw_only=True)
class Monitoring:
    """The JSON of /api/monitoring. `validation` has the bundle's figures, by measure key."""

    warnings: list[ModelWarning]
    trends: Trends
    validation: dict[str, float]
    accuracy: list[Accuracy]
    challenger: ChallengerComparison | None


@router.get("/api/monitoring")
def get_monitoring(
    admin: CurrentAdmin, query: Annotated[MonitoringParameters, Query()]
) -> Monitoring:
    return _read_monitoring(admin, query)


@router.post("/api/monitoring/reset-baseline")
def reset_baseline(
    admin: CurrentAdmin, query: Annotated[BaselineParameters, Query()]
) -> ActionResult:
    return admin.reset_baseline(query.scanner)


@router.get("/monitoring")
def show_monitoring(
    request: Request, admin: CurrentAdmin, query: Annotated[MonitoringParameters, Query()]
) -> Response:
    monitoring = _read_monitoring(admin, query)
    trends = monitoring.trends
    charts = [
        build_trend_chart(trends, measure, monitoring.validation.get(measure.key))
        for measure in MEASURES
    ]
    context = {
        "query": query,
        "monitoring": monitoring,
        "measures": MEASURES,
        "min_point_exams": MIN_POINT_EXAMS,
        "charts": [*charts, build_score_chart(trends), build_density_chart(trends)],
    }
    return render_page(request, "monitoring.html", context)


@router.post("/monitoring/reset-baseline")
def submit_baseline_reset(
    request: Request, admin: CurrentAdmin, query: Annotated[BaselineParameters, Query()]
) -> Response:
    return run_action(
        request, partial(admin.reset_baseline, query.scanner), return_to="/monitoring"
    )


def _read_monitoring(admin: AdminService, query: MonitoringParameters) -> Monitoring:
    database = admin.database
    with database.read() as connection:
        warnings = find_model_warnings(connection, database.now())
    return Monitoring(
        warnings=warnings,
        trends=read_trends(database, query.by, days=query.days, modality=query.modality),
        validation=read_validation_figures(admin.settings.analysis, query.modality),
        challenger=compare_challenger(database, days=query.days, modality=query.modality),
        accuracy=read_accuracy(database, modality=query.modality),
    )
