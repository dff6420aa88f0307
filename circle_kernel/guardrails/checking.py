"""Putting a cell to a list of guardrails. The first that objects decides."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from circle_kernel.guardrails.base import Guardrail
from circle_kernel.records import Profile, Sample

SCREENED = "This code was not run, because a guardrail stopped it: "


@dataclass(frozen=True)
class Objection:
    guardrail: Guardrail
    reason: str


def screen(
    guardrails: Iterable[Guardrail], code: str, earlier: Sequence[str], profile: Profile
) -> Objection | None:
    for guardrail in guardrails:
        if reason := guardrail.check_code(code, tuple(earlier), profile):
            return Objection(guardrail, reason)
    return None


def watch(guardrails: Iterable[Guardrail], samples: Sequence[Sample], profile: Profile) -> Objection | None:
    for guardrail in guardrails:
        if reason := guardrail.check_running(samples, profile):
            return Objection(guardrail, reason)
    return None
