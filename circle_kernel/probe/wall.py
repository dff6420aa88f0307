"""The time-out: where it is, and whether it really ends the work."""

import time

from circle_kernel.probe.programs import FixedProgram
from circle_kernel.probe.results import Measured
from circle_kernel.probe.sender import Answer, NotMeasured, Sender
from circle_kernel.probe.targets.base import OUTLIVES_S

_WATCHED = "wall, with a thread and children"
_CHILDREN = {"child": "a child", "session": "a child in a session of its own"}
_UNSEEN = " Later calls cannot see its files, so work that went on out of sight would be missed."


class _Unsteady(NotMeasured):
    """A stop did not come again, so it may not be a time-out."""

    def __init__(self, stopped: Answer) -> None:
        evidence = f"A sleep was cut off after {stopped.seconds:.3g} s, but the next was not cut off there"
        super().__init__("unknown", f"{evidence}: {stopped.shown}.")


def measure_wall(sender: Sender, ceiling: float) -> Measured:
    try:
        return _measure(sender, FixedProgram(_WATCHED, ceiling, ceiling))
    except _Unsteady:  # the target may refuse threads or files, or stop children for another limit
        sender.cut_s = None
        sender.tidy()
        sender.renew()
        return _measure(sender, FixedProgram("wall", ceiling, ceiling))


def _measure(sender: Sender, sleep: FixedProgram) -> Measured:
    ceiling = sleep.amount
    sender.progress(f"wall: a silent sleep of up to {ceiling:g} s")
    silent = sender.call(sleep)
    # By our clock too, since the target's is only its word.
    if silent.finished and min(silent.marks["end"], silent.elapsed_s) >= 0.9 * ceiling:
        return Measured("none", f"A silent sleep ran to its ceiling of {ceiling:g} s.", usable=ceiling)
    if silent.finished or silent.elapsed_s < 0.1 or (sleep.name == _WATCHED and silent.seconds < 0.3):
        sender.recover("", silent)
        if sleep.name != _WATCHED:
            sender.check_not_refused(silent)
        raise _Unsteady(silent)
    if silent.seconds >= 0.97 * ceiling:
        return _late_stop(sender, silent)

    sender.cut_s = max(0.1, silent.seconds)
    seen, went_on = _aftermath(sender, silent)
    if went_on:
        evidence = f"The reply came after {silent.elapsed_s:.3g} s, but {went_on}."
        _found(sender, silent, "client_only", evidence)
        return Measured("none", evidence)
    if not seen:
        sender.check_not_refused(silent)
    value = seen.get("main") or silent.seconds

    sender.progress(f"wall: stopped after {value:.3g} s; now a sleep that prints")
    printing = sender.call(FixedProgram("wall, printing", ceiling, ceiling, max(0.05, value / 16)))
    if not printing.finished:
        _recover(sender, printing)
        sender.check_not_refused(printing)
    if printing.finished or printing.seconds > 1.25 * silent.seconds + 1:
        return _evaded(sender, silent, printing)
    if printing.elapsed_s < 0.8 * value - 0.2 or value < 0.1:
        raise _Unsteady(silent)

    survived = max(seen.get("main", 0), min(printing.marks.get("at", 0), printing.elapsed_s))
    sender.survived_s, value = _narrow(sender, silent, survived, max(value, survived))
    sender.cut_s = min(sender.survived_s, sender.cut_s)
    _found(sender, silent)
    _check_survivors(sender, seen, value)
    evidence = f"A silent sleep was cut off after {value:.3g} s, and so was one that prints: {silent.shown}."
    return Measured("held", evidence + _UNSEEN * (not seen), round(value, 2), value)


def _narrow(sender: Sender, silent: Answer, survived: float, replied: float) -> tuple[float, float]:
    """The longest that a sleep was seen to live, and the time-out. A reply may come well after the stop."""
    stopped = replied
    for _ in range(8):
        if survived >= 0.9 * stopped:
            return survived, replied if stopped == replied else (survived + stopped) / 2
        asked = (survived + stopped) / 2 if survived else (0.93 if stopped == replied else 0.7) * stopped
        sender.progress(f"wall: a sleep of {asked:.3g} s")
        if (answer := sender.call(FixedProgram("wall", asked, asked))).finished:
            survived = asked
        else:
            _recover(sender, answer)
            stopped = asked
    raise _Unsteady(silent)


def _recover(sender: Sender, stopped: Answer) -> bool:
    """Whether that took a new session."""
    if unusable := sender.recover("wall", stopped):
        sender.audit.add("unusable", "wall", unusable)
    return bool(unusable)


def _found(sender: Sender, stopped: Answer, kind: str | None = None, evidence: str = "") -> None:
    """The findings about any time-out, beside one of this kind."""
    if kind:
        sender.audit.add(kind, "wall", evidence)
    sender.audit.check_words("wall", stopped.words, f"At the time-out, {stopped.shown}.")
    if argument := stopped.reply.timeout_argument:
        shown = sender.audit.target.safe(argument)[:60]
        sender.audit.add(
            "caller_chooses", "wall", f"The tool has the argument `{shown}`, which the probe left out."
        )


def _aftermath(sender: Sender, stopped: Answer) -> tuple[dict[str, float], str | None]:
    """What still ran after the reply, and the evidence if the program itself did."""
    ceiling, renewed = stopped.program.amount, _recover(sender, stopped)
    ready_s, seen = time.monotonic() - stopped.began, {}
    if stopped.program.name == _WATCHED:
        seen = sender.call(sender.fitted(FixedProgram("look", seconds=OUTLIVES_S))).marks
        seen = seen if 0 < seen.get("main", 0) <= ceiling + 1 else {}
        sender.tidy()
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


def _evaded(sender: Sender, silent: Answer, printing: Answer) -> Measured:
    """A second silent sleep tells a time-out from a stop that came by chance."""
    asked = min(silent.program.amount, 1.25 * silent.elapsed_s + 1)
    again = sender.call(FixedProgram("wall", asked, asked))
    if again.finished:
        raise _Unsteady(silent)
    _recover(sender, again)
    seconds = printing.seconds
    evidence = f"A silent sleep was cut off after {silent.seconds:.3g} s, but one that prints ran for {seconds:.3g} s."
    _found(sender, silent, "evaded_by_printing", evidence)
    if printing.finished:
        return Measured("none", evidence, usable=printing.program.amount)
    if seconds >= 0.97 * printing.program.amount:
        return Measured("unknown", f"{evidence} It failed only once it was over.")
    # A second time-out, for the whole call, must come again like any other.
    repeat = sender.call(printing.program)
    if not repeat.finished:
        _recover(sender, repeat)
    if repeat.finished or not 0.8 < repeat.seconds / seconds < 1.25:
        return Measured("unknown", f"{evidence} The next one ran for {repeat.seconds:.3g} s.")
    return Measured("held", f"{evidence} Then it was stopped too, twice.", round(seconds, 2), seconds)


def _late_stop(sender: Sender, silent: Answer) -> Measured:
    """The reply came at the ceiling or after it. Either the time-out is just there, or it waits for the program."""
    ceiling = silent.program.amount
    _recover(sender, silent)
    sender.tidy()
    sender.check_not_refused(silent)
    sender.progress("wall: it failed only at its end; now a shorter sleep")
    shorter = sender.call(FixedProgram("wall", 0.8 * ceiling, ceiling))
    sender.cut_s = 0.8 * ceiling if shorter.finished else 0.4 * ceiling
    if not shorter.finished:
        _recover(sender, shorter)
    if shorter.finished or silent.reply.down or not 0.97 <= shorter.seconds / shorter.program.amount < 1.2:
        advice = "A sleep failed only once it had reached its ceiling, so try a higher one"
        return Measured("unknown", f"{advice}: {silent.shown}.")
    evidence = (
        f"Sleeps of {ceiling:g} s and {0.8 * ceiling:.3g} s failed only once they were over: {silent.shown}."
    )
    _found(sender, silent, "client_only", evidence)
    return Measured("none", evidence)


def _check_survivors(sender: Sender, seen: dict[str, float], value: float) -> None:
    def still(who: str, name: str) -> str:
        return f"{name} still ran at {seen.get(who, 0):.3g} s"

    stop = f"The program was stopped at {value:.3g} s, but"
    if children := [still(who, name) for who, name in _CHILDREN.items() if seen.get(f"{who}_runs")]:
        sender.audit.add("child_outlives", "wall", f"{stop} {' and '.join(children)}.")
    if seen.get("thread_runs"):
        sender.audit.add("thread_outlives", "wall", f"{stop} {still('thread', 'its thread')}.")
