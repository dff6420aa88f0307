"""Whether a target is as tight as a profile."""

from collections.abc import Iterator

from circle_kernel.probe.plan import Plan
from circle_kernel.probe.results import Audit
from circle_kernel.profiles import LIMITS, limit_value
from circle_kernel.records import Profile
from circle_kernel.units import MIB, format_amount

IDLE_KERNEL_BYTES = 75 * MIB  # about what a profile's memory limit spends on our kernel
_ERROR = 0.1  # of the measurement


def unmet(audit: Audit, expected: Profile | None) -> dict[str, str]:
    """Why each limit fails. With no profile, any that held passes."""
    reasons = {}
    for key, found in audit.limits.items():
        wanted = getattr(expected, LIMITS[key].field, None)
        aim = "" if wanted is None else f", where {format_amount(key, wanted)} is expected"
        if found.value is None:
            reasons[key] = f"{key} is {found.state}{aim}"
            continue
        # An interpreter that takes much memory itself leaves the code no more than ours would.
        value = min(found.value, found.usable + IDLE_KERNEL_BYTES) if key == "memory" else found.value
        if wanted is not None and value > (1 + _ERROR) * wanted:
            reasons[key] = f"{key} held only at {format_amount(key, found.value)}{aim}"
    return reasons


def out_of_reach(plan: Plan, expected: Profile) -> Iterator[str]:
    for key in plan.keys:
        if (wanted := limit_value(expected, key)) >= plan.ceilings[key]:
            yield (
                f"The ceiling for {key} is not above the expected {format_amount(key, wanted)}, so only a tighter "
                "limit can be shown. Raise it with --up-to."
            )
