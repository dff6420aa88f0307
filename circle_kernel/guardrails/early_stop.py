"""Ending a cell whose trend will reach a limit before the wall limit does."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

from circle_kernel.guardrails.base import Guardrail
from circle_kernel.records import Profile, Sample
from circle_kernel.units import format_amount

# Each resource's field, which has the same name in a Sample and in a Profile.
_FIELDS = {
    "memory": "memory_bytes",
    "disk": "disk_bytes",
    "files": "files",
    "output": "output_bytes",
    "cpu": "cpu_s",
}
SUSTAINED_S = 3.0  # a shorter climb is how any big allocation or file looks
_PARTS = 3
_FALL = 0.25  # of the climb; a deeper fall means that use is taken and given back
_STEADY = 0.6  # the slowest part of the climb, as a share of the fastest


class EarlyStop(Guardrail):
    """Stops a steady climb that has lasted at least as long as it still needs to reach a limit.

    A trend is trusted no further ahead than it has been seen. So a cell that would have levelled off below
    half of its headroom is never stopped, and neither is one that only computes within its CPU allowance.
    """

    name = "early-stop"

    def check_running(self, samples: Sequence[Sample], profile: Profile) -> str | None:
        if not samples:
            return None
        now = samples[-1]
        elapsed_s = now.t_s - samples[0].t_s
        span_s = SUSTAINED_S
        while span_s <= elapsed_s:
            marks = [_before(samples, now.t_s - span_s * part / _PARTS) for part in range(_PARTS, -1, -1)]
            for resource, field in _FIELDS.items():
                used, limit = getattr(now, field), getattr(profile, field)
                rate = _steady_rate(marks, field)
                if not rate or (left_s := (limit - used) / rate) >= min(span_s, profile.wall_s - elapsed_s):
                    continue
                climb = [getattr(sample, field) for sample in samples if sample.t_s >= marks[0].t_s]
                if _deepest_fall(climb) <= _FALL * rate * span_s:
                    return (
                        f"Use of {resource} has risen by {format_amount(resource, rate)} a second for "
                        f"{span_s:.0f} s. It is at {format_amount(resource, used)}, and would reach the "
                        f"limit of {format_amount(resource, limit)} in {max(left_s, 0):.1f} s."
                    )
            span_s *= 1.25
        return None


def _before(samples: Sequence[Sample], t_s: float) -> Sample:
    return samples[max(bisect_right(samples, t_s, key=lambda sample: sample.t_s) - 1, 0)]


def _steady_rate(marks: Sequence[Sample], field: str) -> float | None:
    """The slowest rate between the marks, if all the rates are alike and upward."""
    if any(a.t_s >= b.t_s for a, b in pairwise(marks)):
        return None
    rates: list[float] = [
        (getattr(b, field) - getattr(a, field)) / (b.t_s - a.t_s) for a, b in pairwise(marks)
    ]
    return min(rates) if min(rates) > 0 and min(rates) >= _STEADY * max(rates) else None


def _deepest_fall(values: Sequence[float]) -> float:
    return max(peak - value for peak, value in zip(accumulate(values, max), values, strict=True))
