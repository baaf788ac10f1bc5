"""The interface between the outbox and the protocols that deliver its messages."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from breastcad.core.errors import BreastcadError
from breastcad_node.jobs.outbox import AttemptResult, AttemptStatus
from breastcad_node.logs import describe_error


class PeerUnavailableError(BreastcadError):
    """A peer cannot be reached, refused the connection, or did not finish its response."""


@dataclass(frozen=True)
class Message:
    """A payload at the absolute `path`.

    `content_type` is a SOP Class UID for a DICOM object, and a media type for any other payload.
    `is_correction` is true if the destination may hold an earlier result of the same study.
    """

    content_type: str
    path: Path
    is_correction: bool = False


class Transport(Protocol):
    """A client for one destination. The outbox handles leases, retries and the job's state."""

    def send_batch(self, messages: Sequence[Message]) -> Generator[AttemptResult]:
        """Send `messages` in order, one for each `next()`, and yield each one's result.

        A failure is a result, not an exception. The generator may end after any result, if the
        connection is lost; the remaining messages are then retried in a new batch. The caller may
        also close it early.
        """

    def check_connection(self) -> str | None:
        """Contact the destination without delivering anything. Return the error, or None."""

    def abort(self) -> None:
        """Close the connection from another thread, so that a blocked `send_batch` returns."""


def send_each(
    messages: Sequence[Message], send_message: Callable[[Message], AttemptResult]
) -> Generator[AttemptResult]:
    """Implement `Transport.send_batch` for a protocol with one exchange for each message."""
    for message in messages:
        try:
            result = send_message(message)
        except PeerUnavailableError as error:
            result = AttemptResult(AttemptStatus.UNAVAILABLE, str(error))
        except OSError as error:  # a shared volume may become available again
            detail = f"our copy cannot be read: {describe_error(error)}"
            result = AttemptResult(AttemptStatus.UNAVAILABLE, detail)
        except ValueError:
            result = AttemptResult(AttemptStatus.REFUSED, "our copy of the result is damaged")
        yield result
