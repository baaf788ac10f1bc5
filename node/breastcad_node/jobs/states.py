"""The states of jobs and deliveries, and the process roles that advance them."""

from enum import IntEnum, StrEnum


class JobState(StrEnum):
    """A job passes through the first five states, or ends early with a reason.

    It is `skipped` when nothing in it can be searched or another job covers it, `failed` when the
    analysis or the delivery failed, and `cancelled` when an admin stopped it.
    """

    RECEIVING = "receiving"
    QUEUED = "queued"
    RUNNING = "running"
    DELIVERING = "delivering"
    DONE = "done"
    SKIPPED = "skipped"
    FAILED = "failed"
    CANCELLED = "cancelled"


WAITING_STATES = (JobState.RECEIVING, JobState.QUEUED)
TERMINAL_STATES = (JobState.DONE, JobState.SKIPPED, JobState.FAILED, JobState.CANCELLED)

MAX_JOB_ID = 2**63 - 1


class Priority(IntEnum):
    """A job's priority in the queue. The lowest value is claimed first."""

    URGENT = 0
    CURRENT = 1
    OLD = 2
    BATCH = 3  # pulled studies, and reanalysis by a filter


class DeliveryState(StrEnum):
    """The state of one result at one destination."""

    PENDING = "pending"
    DELIVERED = "delivered"
    REFUSED = "refused"
    CANCELLED = "cancelled"


class ProcessRole(StrEnum):
    """The roles of a node. One process may have any of them, and several may have the same."""

    LISTENER = "listener"
    WORKER = "worker"
    SENDER = "sender"
    WEB = "web"
