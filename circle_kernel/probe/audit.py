"""One whole probe."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date

from circle_kernel.errors import InputError
from circle_kernel.probe.amounts import Climb
from circle_kernel.probe.plan import Plan, room, too_little
from circle_kernel.probe.programs import SURVEYS, FixedProgram
from circle_kernel.probe.results import Audit, Measured
from circle_kernel.probe.sender import NotMeasured, Sender
from circle_kernel.probe.wall import measure_wall
from circle_kernel.units import format_amount


def new_audit(plan: Plan) -> Audit:
    limits = dict.fromkeys(plan.keys, Measured("unknown", "The probe ended before it measured this limit."))
    return Audit(plan.target, date.today().isoformat(), dict(plan.ceilings), limits)


def fill(audit: Audit, progress: Callable[[str], None]) -> None:
    """Raises InputError if the target cannot be reached. After any exception, `audit` holds what is known."""
    sender = None
    try:
        sender = Sender(audit, progress)
        sender.greet()
        hints = _survey(sender)
        lowered = {key: most for key, most in room(hints).items() if most < audit.ceilings[key]}
        audit.ceilings |= lowered
        # The time-out first, since the others must end within it. CPU time last, since it may use a session up.
        for key in sorted(audit.limits, key=lambda key: key == "cpu"):
            found = _measure(sender, key, hints)
            if key in lowered and found.state == "none":
                found = replace(found, evidence=f"{found.evidence} The target did not report room for more.")
            audit.limits[key] = found
            progress(
                f"{key}: {found.state}"
                + f" at {format_amount(key, found.value or 0)}" * (found.state == "held")
            )
    except NotMeasured as error:
        audit.limits = dict.fromkeys(audit.limits, Measured(error.state, error.evidence))
    except InputError as error:
        audit.limits = dict.fromkeys(audit.limits, Measured("unknown", str(error)))
        raise
    finally:
        if sender:
            sender.close()


def _survey(sender: Sender) -> dict[str, float]:
    """What the target says of itself."""
    told: dict[str, float] = {}
    for program in (FixedProgram(SURVEYS[-1], 1), *map(FixedProgram, SURVEYS)):
        for _ in range(2):
            told |= (answer := sender.call(program)).marks
            if answer.finished:
                break
            sender.recover("", answer)
    if "ipython" in told:
        sender.audit.stateful, sender.audit.ipython = bool(told.get("stateful")), bool(told["ipython"])
    return told


def _measure(sender: Sender, key: str, hints: dict[str, float]) -> Measured:
    ceilings = sender.audit.ceilings
    if too_little(key, ceilings[key]):
        return Measured("unknown", "The target reports too little room to try.")
    try:
        return (
            measure_wall(sender, ceilings[key])
            if key == "wall"
            else Climb(sender, key, ceilings, hints).measure()
        )
    except NotMeasured as error:
        return Measured(error.state, error.evidence)
    except InputError as error:
        return Measured("unknown", str(error))
