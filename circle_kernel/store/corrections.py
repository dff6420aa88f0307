"""A person's labels for a trial. They are stored beside ours, so relabelling never touches them."""

from dataclasses import dataclass

from circle_kernel.records import Outcome, Verdict


@dataclass(frozen=True)
class Correction:
    """A label that is None stays ours."""

    reason: str
    verdict: Verdict | None = None
    outcome: Outcome | None = None
    score: float | None = None
    by: str | None = None
    at: str | None = None  # ISO 8601, in UTC
