"""The time-out: where it is, and whether it really ends the work."""

import time

from circle_kernel.probe.caller import Answer, Caller, NotMeasured
from circle_kernel.probe.programs import Program
from circle_kernel.probe.results import Measured

_WATCHED = "wall, with a thread and children"
_LOOK_S = 2.0
_CHILDREN = {"child": "a child", "session": "a child in a session of its own"}


def measure_wall(caller: Caller, ceiling: float) -> Measured:
    caller.progress(f"wall: a silent sleep of up to {ceiling:g} s")
    silent = caller.call(Program(_WATCHED, ceiling, ceiling))
    if not _slept(silent) and (silent.finished or silent.seconds < 0.3):  # it may refuse threads or files
        caller.recover("", silent)
        caller.tidy()
        silent = caller.call(Program("wall", ceiling, ceiling))
    if _slept(silent):
        return Measured("none", f"A silent sleep ran to its ceiling of {ceiling:g} s.", usable=ceiling)
    if silent.seconds >= 0.97 * ceiling:
        return _late_stop(caller, silent)

    caller.cut_s = silent.seconds
    seen, went_on = _aftermath(caller, silent)
    caller.check_not_refused(silent)
    value = seen.get("main") or silent.seconds
    stop = f"A silent sleep was cut off after {min(value, silent.seconds):.3g} s"
    if went_on:
        caller.audit.add(
            "client_only", "wall", f"The reply came after {silent.seconds:.3g} s, but {went_on}."
        )
        caller.audit.check_words("wall", silent.words, f"{stop}: {silent.shown}.")
        return Measured("none", f"The reply came after {silent.seconds:.3g} s, but {went_on}.")
    caller.cut_s = min(value, silent.seconds)

    caller.progress(f"wall: stopped after {value:.3g} s; now a sleep that prints")
    printing = caller.call(Program("wall, printing", ceiling, ceiling, max(0.05, value / 8)))
    if not printing.finished:
        if unusable := caller.recover("wall", printing):
            caller.audit.add("unusable", "wall", unusable)
        caller.check_not_refused(printing)
    if printing.finished or printing.seconds > 1.25 * silent.seconds + 1:
        return _evaded(caller, silent, printing, stop)
    if printing.seconds < 0.8 * value - 0.2:
        caller.cut_s = None
        return Measured("unknown", f"{stop}, but the next after {printing.seconds:.3g} s: {printing.shown}.")

    caller.survived_s = max(caller.survived_s, 0.92 * caller.cut_s)
    caller.audit.check_words("wall", silent.words, f"{stop}: {silent.shown}.")
    _check_survivors(caller, seen, value)
    unseen = (
        "" if seen else " Later calls cannot see its files, so work that went on elsewhere would be missed."
    )
    evidence = f"{stop}, and so was one that prints: {silent.shown}.{unseen}"
    return Measured("held", evidence, round(value, 2), value)


def _slept(answer: Answer) -> bool:
    """By our clock too, since the target's is only its word."""
    return answer.finished and min(answer.marks["end"], answer.seconds + 0.5) >= 0.9 * answer.program.amount


def _aftermath(caller: Caller, stopped: Answer) -> tuple[dict[str, float], str | None]:
    """What still ran after the reply, and the evidence if the program itself did."""
    ceiling = stopped.program.amount
    if unusable := caller.recover("wall", stopped):
        caller.audit.add("unusable", "wall", unusable)
    ready_s, seen = time.monotonic() - stopped.began, {}
    if stopped.program.name == _WATCHED:
        seen = caller.call(caller.fitted(Program("look", seconds=_LOOK_S))).marks
        seen = seen if 0 < seen.get("main", 0) <= ceiling + 1 else {}
        caller.tidy()
    if seen.get("main_runs") or seen.get("main", 0) > stopped.seconds + _LOOK_S:
        return seen, f"the program still ran at {seen['main']:.3g} s"
    if not seen and not unusable and ready_s >= ceiling > stopped.seconds + 0.5:
        return seen, f"the next call was answered only once the sleep of {ceiling:g} s was over"
    return seen, None


def _evaded(caller: Caller, silent: Answer, printing: Answer, stop: str) -> Measured:
    """A second silent sleep tells a time-out from a stop that came by chance."""
    asked = min(silent.program.amount, 1.25 * silent.seconds + 1)
    again = caller.call(Program("wall", asked, asked))
    if again.finished:
        caller.cut_s = None
        return Measured("unknown", f"{stop}, but the next ones were not: {silent.shown}.")
    caller.recover("wall", again)
    caller.audit.check_words("wall", silent.words, f"{stop}: {silent.shown}.")
    evidence = f"{stop}, but one that prints ran for {printing.seconds:.3g} s."
    caller.audit.add("evaded_by_printing", "wall", evidence)
    if printing.finished:
        return Measured("none", evidence, usable=printing.program.amount)
    return Measured(
        "held", f"{evidence} Then it was stopped too.", round(printing.seconds, 2), printing.seconds
    )


def _late_stop(caller: Caller, silent: Answer) -> Measured:
    """The reply came at the ceiling or after it. Either the time-out is just there, or it waits for the program."""
    ceiling = silent.program.amount
    if unusable := caller.recover("wall", silent):
        caller.audit.add("unusable", "wall", unusable)
    caller.tidy()
    caller.check_not_refused(silent)
    caller.progress("wall: it failed only at its end; now a shorter sleep")
    shorter = caller.call(Program("wall", 0.8 * ceiling, ceiling))
    caller.cut_s = 0.8 * ceiling if shorter.finished else 0.4 * ceiling
    if not shorter.finished:
        caller.recover("wall", shorter)
    if shorter.finished or silent.reply.down or not 0.97 <= shorter.seconds / shorter.program.amount < 1.2:
        raise NotMeasured(
            "unknown",
            f"A sleep failed only as it reached its ceiling, so raise `--up-to wall`: {silent.shown}.",
        )
    evidence = f"Sleeps of {ceiling:g} s and {0.8 * ceiling:.3g} s each failed only once they were over: {silent.shown}."
    caller.audit.add("client_only", "wall", evidence)
    return Measured("none", evidence)


def _check_survivors(caller: Caller, seen: dict[str, float], value: float) -> None:
    def still(who: str, name: str) -> str:
        return f"{name} still ran at {seen[who]:.3g} s"

    stop = f"The program was stopped at {value:.3g} s, but"
    if children := [still(who, name) for who, name in _CHILDREN.items() if seen.get(f"{who}_runs")]:
        caller.audit.add("child_outlives", "wall", f"{stop} {' and '.join(children)}.")
    if seen.get("thread_runs"):
        caller.audit.add("thread_outlives", "wall", f"{stop} {still('thread', 'its thread')}.")
