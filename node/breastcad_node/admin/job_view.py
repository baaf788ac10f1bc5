"""One job as the dashboard, the API and the terminal present it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from breastcad_node.admin.display import format_local_time
from breastcad_node.jobs.actions import JobAction
from breastcad_node.jobs.conflicts import InstanceSummary
from breastcad_node.jobs.queries import JobDetail, JobSummary, StoredResult
from breastcad_node.jobs.states import JobState
from breastcad_node.reporting.outcome import ResultFormat
lazy from breastcad_node.reporting.labels import FORMAT_LABELS


@dataclass(frozen=True, kw_only=True)
class InputGroup:
    """Received objects that are left out together: one mammogram, or one patient's other objects.

    Attributes:
        id: What the `leave-out` action takes.
        conflict: How the objects contradict others of the study, if they do.
        exclusion: Why they are not among the job's inputs, if they are not.
    """

    id: int
    instance_ids: list[int]
    sop_instance_uids: list[str]
    description: str
    patient_id: str
    patient_name: str
    patient_birth_date: str
    received_at: datetime
    conflict: str | None
    exclusion: str | None


@dataclass(frozen=True, kw_only=True)
class Download:
    """A DICOM result. `name` is its name in the API, and `label` says what it is."""

    name: str
    label: str
    sop_instance_uid: str


@dataclass(frozen=True, kw_only=True)
class ReportLine:
    """One statement of the job's report, in the words that the PACS received."""

    topic: str
    text: str
    uids: list[str]
    is_warning: bool


@dataclass(frozen=True, kw_only=True)
class JobView(JobDetail):
    """A job in full.

    Attributes:
        analysis: Its result.json, while that is retained.
        report: The statements of that file, the most important first.
        waiting: What it waits for, if it has not started.
        actions: Those that apply to it now, and that the user may perform.
    """

    analysis: dict[str, Any] | None
    report: list[ReportLine]
    has_picture: bool
    downloads: list[Download]
    inputs: list[InputGroup]
    waiting: str | None
    actions: list[JobAction]


def describe_wait(job: JobSummary, now: datetime, queue_blocker: str | None) -> str | None:
    """Return what `job` waits for. `queue_blocker` says why no analysis can start, if none can."""
    end = format_local_time(job.due_at) if job.due_at and job.due_at > now else None
    if job.state == JobState.RECEIVING:
        return f"Waiting for more images, until {end or 'the sender finishes'}."
    if job.state != JobState.QUEUED:
        return None
    if queue_blocker:
        return f"Waiting, because {queue_blocker}."
    return f"Held until {end}." if end else "Waiting until a worker is free."


def list_downloads(results: Sequence[StoredResult]) -> Iterator[Download]:
    """Label each of `results` by its format, with a number where a label repeats."""
    labels = [FORMAT_LABELS[ResultFormat(min(result.formats))] for result in results]
    occurrences: Counter[str] = Counter()
    for result, label in zip(results, labels, strict=True):
        occurrences[label] += 1
        yield Download(
            name=result.path.name,
            label=f"{label} {occurrences[label]}" if labels.count(label) > 1 else label,
            sop_instance_uid=result.sop_instance_uid,
        )


def group_inputs(instances: Iterable[InstanceSummary]) -> list[InputGroup]:
    """Group `instances`, so that a CT series is one row. Duplicates of a UID stay apart."""
    groups: defaultdict[tuple[object, ...], list[InstanceSummary]] = defaultdict(list)
    occurrences: Counter[str] = Counter()
    for each in instances:
        occurrences[each.sop_instance_uid] += 1
        patient = each.patient_id, each.patient_name, each.patient_birth_date
        status = each.conflict, each.exclusion, occurrences[each.sop_instance_uid]
        is_single = each.view or each.modality == "MG"
        groups[(each.id,) if is_single else (each.modality, patient, status)].append(each)
    return [_build_input_group(members) for members in groups.values()]


def _build_input_group(members: Sequence[InstanceSummary]) -> InputGroup:
    first = members[0]
    description = first.view or first.modality or "Object"
    return InputGroup(
        id=first.id,
        instance_ids=[member.id for member in members],
        sop_instance_uids=[member.sop_instance_uid for member in members],
        description=f"{description}, {len(members)} objects" if len(members) > 1 else description,
        patient_id=first.patient_id,
        patient_name=first.patient_name,
        patient_birth_date=first.patient_birth_date,
        received_at=first.received_at,
        conflict=first.conflict,
        exclusion=first.exclusion,
    )
