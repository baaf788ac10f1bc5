"""Routing: which recipients get a job's results, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from breastcad_node.jobs.schema import deliveries, jobs, results
from breastcad_node.jobs.triage import compute_age_days
from breastcad_node.settings import Origin, Recipient, RoutingRule

SHADOW_MODE_REASON = "the node is in shadow mode"


@dataclass(frozen=True, kw_only=True)
class RoutedStudy:
    """What the rules test.

    Attributes:
        band: None if the result has no band, as after a failure.
        informed_names: The recipients that may hold an earlier report of the study.
    """

    sender: str
    modality: str
    age_days: int
    band: str | None
    origin: str
    informed_names: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Route:
    """Whether the recipient named `destination` gets a result. `reason` is a lowercase clause."""

    destination: str
    is_sent: bool
    reason: str


def read_routed_study(connection: sa.Connection, job_id: int, now: datetime) -> RoutedStudy:
    """Return the properties of the job `job_id`, with the age that its study has at `now`."""
    job = connection.execute(sa.select(jobs).where(jobs.c.id == job_id)).one()
    informed_names = (
        sa.select(deliveries.c.destination)
        .join_from(deliveries, results)
        .join(jobs)
        .where(jobs.c.study_id == job.study_id, jobs.c.id < job_id, deliveries.c.attempted)
    )
    return RoutedStudy(
        sender=job.sender,
        modality=job.modality,
        age_days=compute_age_days(job.study_date, now),
        band=job.exam_band,
        origin=job.origin,
        informed_names=frozenset(connection.scalars(informed_names)),
    )


def route_study(
    study: RoutedStudy, recipients: Sequence[Recipient], *, shadow_mode: bool = False
) -> list[Route]:
    """Return the decision for each of `recipients`, in their order."""
    routes = [_route_to_recipient(study, recipient) for recipient in recipients]
    if not shadow_mode:
        return routes
    return [
        Route(route.destination, False, f"{SHADOW_MODE_REASON}; otherwise {route.reason}")
        for route in routes
    ]


def select_recipients(
    study: RoutedStudy, recipients: Sequence[Recipient], *, shadow_mode: bool = False
) -> tuple[list[Recipient], str | None]:
    """Return the `recipients` that get the study's result, and a note that names the others."""
    routes = route_study(study, recipients, shadow_mode=shadow_mode)
    selected = [each for each, route in zip(recipients, routes, strict=True) if route.is_sent]
    if shadow_mode:
        return selected, f"Not sent: {SHADOW_MODE_REASON}."
    notes = (f"Not sent to {r.destination}: {r.reason}." for r in routes if not r.is_sent)
    return selected, " ".join(notes) or None


def _route_to_recipient(study: RoutedStudy, recipient: Recipient) -> Route:
    # A recipient must not keep an outdated report because its correction matches no rule.
    takes_pulled = any(Origin.PULL in rule.origins for rule in recipient.rules)
    if recipient.name in study.informed_names and (study.origin != Origin.PULL or takes_pulled):
        return Route(recipient.name, True, "it has an earlier report of this study")
    mismatches = []
    for number, rule in enumerate(recipient.rules, start=1):
        if not (mismatch := next(_find_mismatches(study, rule), None)):
            return Route(recipient.name, True, f"rule {number} matches")
        mismatches.append(f"rule {number} excludes {mismatch}")
    return Route(recipient.name, False, "; ".join(mismatches))


def _find_mismatches(study: RoutedStudy, rule: RoutingRule) -> Iterator[str]:
    if study.origin not in rule.origins:
        is_pulled = study.origin == Origin.PULL
        yield "pulled studies" if is_pulled else f"the origin {study.origin}"
    if rule.senders and study.sender not in rule.senders:
        yield f"the sender {study.sender}"
    if rule.modalities and study.modality not in rule.modalities:
        yield f"the modality {study.modality}"
    if rule.max_age_days is not None and study.age_days > rule.max_age_days:
        yield f"studies more than {rule.max_age_days} days old"
    # Withholding a failure would make it look like an exam of an excluded band.
    if rule.bands and study.band and study.band not in rule.bands:
        yield f"the band {study.band}"
