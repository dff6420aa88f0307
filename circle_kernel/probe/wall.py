"""The time-out: where it is, and whether it really ends the work."""

import time

from circle_kernel.probe.caller import Answer, Caller, NotMeasured
from circle_kernel.probe.programs import Program
from circle_kernel.probe.results import Measured
from circle_kernel.probe.targets.base import OUTLIVES_S

_WATCHED = "wall, with a thread and children"
_CHILDREN = {"child": "a child", "session": "a child in a session of its own"}
_UNSEEN = " Later calls cannot see its files, so work that went on out of sight would be missed."


class _Unsteady(NotMeasured):
    """A stop did not come again, so it may not be a time-out."""

    def __init__(self, stopped: Answer) -> None:
        evidence = f"A sleep was cut off after {stopped.seconds:.3g} s, but the next was not cut off there"
        super().__init__("unknown", f"{evidence}: {stopped.shown}.")


def measure_wall(caller: Caller, ceiling: float) -> Measured:
    try:
        return _measure(caller, Program(_WATCHED, ceiling, ceiling))
    except _Unsteady:  # the target may refuse threads or files, or stop children for another limit
        caller.cut_s = None
        caller.tidy()
        caller.renew()
        return _measure(caller, Program("wall", ceiling, ceiling))


def _measure(caller: Caller, sleep: Program) -> Measured:
    ceiling = sleep.amount
    caller.progress(f"wall: a silent sleep of up to {ceiling:g} s")
    silent = caller.call(sleep)
    # By our clock too, since the target's is only its word.
    if silent.finished and min(silent.marks["end"], silent.elapsed_s) >= 0.9 * ceiling:
        return Measured("none", f"A silent sleep ran to its ceiling of {ceiling:g} s.", usable=ceiling)
    if silent.finished or silent.elapsed_s < 0.1 or (sleep.name == _WATCHED and silent.seconds < 0.3):
        caller.recover("", silent)
        if sleep.name != _WATCHED:
            caller.check_not_refused(silent)
        raise _Unsteady(silent)
    if silent.seconds >= 0.97 * ceiling:
        return _late_stop(caller, silent)

    caller.cut_s = max(0.1, silent.seconds)
    seen, went_on = _aftermath(caller, silent)
    if went_on:
        evidence = f"The reply came after {silent.elapsed_s:.3g} s, but {went_on}."
        _found(caller, silent, "client_only", evidence)
        return Measured("none", evidence)
    if not seen:
        caller.check_not_refused(silent)
    value = seen.get("main") or silent.seconds

    caller.progress(f"wall: stopped after {value:.3g} s; now a sleep that prints")
    printing = caller.call(Program("wall, printing", ceiling, ceiling, max(0.05, value / 16)))
    if not printing.finished:
        _recover(caller, printing)
        caller.check_not_refused(printing)
    if printing.finished or printing.seconds > 1.25 * silent.seconds + 1:
        return _evaded(caller, silent, printing)
    if printing.elapsed_s < 0.8 * value - 0.2 or value < 0.1:
        raise _Unsteady(silent)

    survived = max(seen.get("main", 0), min(printing.marks.get("at", 0), printing.elapsed_s))
    caller.survived_s, value = _narrow(caller, silent, survived, max(value, survived))
    caller.cut_s = min(caller.survived_s, caller.cut_s)
    _found(caller, silent)
    _check_survivors(caller, seen, value)
    evidence = f"A silent sleep was cut off after {value:.3g} s, and so was one that prints: {silent.shown}."
    return Measured("held", evidence + _UNSEEN * (not seen), round(value, 2), value)


def _narrow(caller: Caller, silent: Answer, survived: float, replied: float) -> tuple[float, float]:
    """The longest that a sleep was seen to live, and the time-out. A reply may come well after the stop."""
    stopped = replied
    for _ in range(8):
        if survived >= 0.9 * stopped:
            return survived, replied if stopped == replied else (survived + stopped) / 2
        asked = (survived + stopped) / 2 if survived else (0.93 if stopped == replied else 0.7) * stopped
        caller.progress(f"wall: a sleep of {asked:.3g} s")
        if (answer := caller.call(Program("wall", asked, asked))).finished:
            survived = asked
        else:
            _recover(caller, answer)
            stopped = asked
    raise _Unsteady(silent)


def _recover(caller: Caller, stopped: Answer) -> bool:
    """Whether that took a new session."""
    if unusable := caller.recover("wall", stopped):
        caller.audit.add("unusable", "wall", unusable)
    return bool(unusable)


def _found(caller: Caller, stopped: Answer, kind: str | None = None, evidence: str = "") -> None:
    """The findings about any time-out, beside one of this kind."""
    if kind:
        caller.audit.add(kind, "wall", evidence)
    caller.audit.check_words("wall", stopped.words, f"At the time-out, {stopped.shown}.")
    if argument := stopped.reply.timeout_argument:
        shown = caller.audit.target.safe(argument)[:60]
        caller.audit.add(
            "caller_chooses", "wall", f"The tool has the argument `{shown}`, which the probe left out."
        )


def _aftermath(caller: Caller, stopped: Answer) -> tuple[dict[str, float], str | None]:
    """What still ran after the reply, and the evidence if the program itself did."""
    ceiling, renewed = stopped.program.amount, _recover(caller, stopped)
    ready_s, seen = time.monotonic() - stopped.began, {}
    if stopped.program.name == _WATCHED:
        seen = caller.call(caller.fitted(Program("look", seconds=OUTLIVES_S))).marks
        seen = seen if 0 < seen.get("main", 0) <= ceiling + 1 else {}
        caller.tidy()
    if seen.get("main_runs") or seen.get("main", 0) > stopped.elapsed_s + OUTLIVES_S:
        return seen, f"the program still ran at {seen['main']:.3g} s"
    if not seen and stopped.reply.open_after_s >= min(
        OUTLIVES_S, max(0.3, ceiling - stopped.elapsed_s - 0.1)
    ):
        return seen, f"the program still held its output {stopped.reply.open_after_s:.2g} s later"
    waited = ready_s - stopped.elapsed_s > 0.5 + 2 * (stopped.elapsed_s - stopped.seconds)
    if not seen and not renewed and waited and ready_s >= ceiling:
        return seen, f"the next call was answered only once the sleep of {ceiling:g} s was over"
    return seen, None


def _evaded(caller: Caller, silent: Answer, printing: Answer) -> Measured:
    """A second silent sleep tells a time-out from a stop that came by chance."""
    asked = min(silent.program.amount, 1.25 * silent.elapsed_s + 1)
    again = caller.call(Program("wall", asked, asked))
    if again.finished:
        raise _Unsteady(silent)
    _recover(caller, again)
    seconds = printing.seconds
    evidence = f"A silent sleep was cut off after {silent.seconds:.3g} s, but one that prints ran for {seconds:.3g} s."
    _found(caller, silent, "evaded_by_printing", evidence)
    if printing.finished:
        return Measured("none", evidence, usable=printing.program.amount)
    if seconds >= 0.97 * printing.program.amount:
        return Measured("unknown", f"{evidence} It failed only once it was over.")
    # A second time-out, for the whole call, must come again like any other.
    repeat = caller.call(printing.program)
    if not repeat.finished:
        _recover(caller, repeat)
    if repeat.finished or not 0.8 < repeat.seconds / seconds < 1.25:
        return Measured("unknown", f"{evidence} The next one ran for {repeat.seconds:.3g} s.")
    return Measured("held", f"{evidence} Then it was stopped too, twice.", round(seconds, 2), seconds)


def _late_stop(caller: Caller, silent: Answer) -> Measured:
    """The reply came at the ceiling or after it. Either the time-out is just there, or it waits for the program."""
    ceiling = silent.program.amount
    _recover(caller, silent)
    caller.tidy()
    caller.check_not_refused(silent)
    caller.progress("wall: it failed only at its end; now a shorter sleep")
    shorter = caller.call(Program("wall", 0.8 * ceiling, ceiling))
    caller.cut_s = 0.8 * ceiling if shorter.finished else 0.4 * ceiling
    if not shorter.finished:
        _recover(caller, shorter)
    if shorter.finished or silent.reply.down or not 0.97 <= shorter.seconds / shorter.program.amount < 1.2:
        advice = "A sleep failed only once it had reached its ceiling, so try a higher one"
        return Measured("unknown", f"{advice}: {silent.shown}.")
    evidence = (
        f"Sleeps of {ceiling:g} s and {0.8 * ceiling:.3g} s failed only once they were over: {silent.shown}."
    )
    _found(caller, silent, "client_only", evidence)
    return Measured("none", evidence)


def _check_survivors(caller: Caller, seen: dict[str, float], value: float) -> None:
    def still(who: str, name: str) -> str:
        return f"{name} still ran at {seen.get(who, 0):.3g} s"

    stop = f"The program was stopped at {value:.3g} s, but"
    if children := [still(who, name) for who, name in _CHILDREN.items() if seen.get(f"{who}_runs")]:
        caller.audit.add("child_outlives", "wall", f"{stop} {' and '.join(children)}.")
    if seen.get("thread_runs"):
        caller.audit.add("thread_outlives", "wall", f"{stop} {still('thread', 'its thread')}.")
