"""The limits other than the time-out: CPU time, memory, disk, files, processes and output."""

import errno
import math
import time
from dataclasses import replace

from circle_kernel.probe.programs import FILE_DATA_BYTES, FixedProgram
from circle_kernel.probe.results import Measured
from circle_kernel.probe.search import Bracket, bracket
from circle_kernel.probe.sender import HOLD_S, LONG_HOLD_S, Answer, NotMeasured, Sender
from circle_kernel.units import KIB, MIB, format_amount

CLIMB_S = 30  # the longest that any program but those for time climbs
_CPU_HOLD_S = 0.3
_LEAST = {"cpu": 0.1, "memory": MIB, "disk": 4 * KIB, "files": 1, "processes": 1, "output": 128}
# The errors that mean this limit. 35 and 69 are macOS's EAGAIN and EDQUOT.
_FULL = (errno.ENOSPC, errno.EDQUOT, 69)
_LIMIT_ERRORS = {
    "memory": (errno.ENOMEM,),
    "disk": (*_FULL, errno.EFBIG),
    "files": _FULL,
    "processes": (errno.EAGAIN, 35),
}
_FORBIDDEN = (errno.EPERM, errno.EACCES, errno.EROFS, errno.ENOSYS, errno.ENOTSUP)
# At most what one of each costs in memory, where a memory limit counts it.
MEMORY_COST = {"disk": 1, "files": 2 * KIB, "processes": 2 * MIB, "output": 4}
_COUNTERS = {"RLIMIT_AS": "VmSize", "RLIMIT_DATA": "VmData"}


def cpu_seconds(amount: float) -> float:
    """How long a program may take over this much CPU time, on a machine that is shared."""
    return 3 * amount + 2


class _Refusal(Exception):
    """The target refused one step, and the program could say where."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


class Climb:
    def __init__(self, sender: Sender, key: str, ceilings: dict[str, float], hints: dict[str, float]) -> None:
        self._sender, self._key, self._ceilings, self._hints = sender, key, ceilings, hints
        self._ceiling = ceilings[key]
        self._answers: dict[float, Answer] = {}
        self._cpu_guess: float | None = None
        self._cpu_calls = 0
        self._hold_s = HOLD_S

    def measure(self) -> Measured:
        try:
            found = self._search()
        except _Refusal as refusal:
            return self._refused(refusal.answer)
        if found.stopped is None:
            return self._unlimited(self._answers[self._ceiling])
        stop = self._answers[found.stopped]
        if found.passed is None:
            return Measured("refused", f"Even {self._show(found.stopped)} was stopped: {stop.shown}.")
        if not found.steady:
            return Measured("unknown", f"Programs were stopped at no steady amount: {stop.shown}.")
        passed = self._answers[found.passed]
        between = f"{self._show(found.passed)} ran, and {self._show(found.stopped)} did not"
        if other := self._other_limit(passed, found.stopped):
            return Measured(
                "unknown", f"{between}, but the {other} limit explains that.", usable=found.passed
            )
        usable = found.passed if found.stopped - found.passed == 1 else (found.passed + found.stopped) / 2
        held = self._held(usable, self._own_share(passed), stop, f"{between}: {stop.shown}.")
        # A program that lasted through its pause had printed everything.
        top = self._answers[self._ceiling]
        if self._key == "output" and not top.reply.fault and top.seconds >= 0.9 * top.program.hold_s:
            evidence = f"The reply is cut after {self._show(usable)}, and the program goes on: {stop.shown}."
            return replace(held, evidence=evidence, ends_code=False)
        return held

    def _search(self) -> Bracket:
        closeness = 0.12 if self._key == "cpu" else 0.06
        found = bracket(self._finishes, _LEAST[self._key], self._ceiling, closeness, lambda: self._cpu_guess)
        if self._key == "cpu" or self._hold_s == LONG_HOLD_S or not (found.stopped and found.passed):
            return found
        # A limit that is seldom sampled lets short stays above it pass.
        self._hold_s = LONG_HOLD_S
        return (
            found
            if found.steady and self._finishes(math.ceil(0.96 * found.passed), False)
            else self._search()
        )

    def _show(self, amount: float) -> str:
        return format_amount(self._key, amount)

    def _finishes(self, amount: float, again: bool) -> bool:
        self._sender.progress(f"{self._key}: up to {self._show(amount)}")
        if again:
            self._sender.renew()
        if self._key == "cpu":
            return self._burn(amount)
        hold_s = LONG_HOLD_S if amount == self._ceiling else self._hold_s
        answer = self._sender.attempt(self._key, FixedProgram(self._key, int(amount), CLIMB_S, hold_s))
        self._answers[amount] = answer
        if not answer.finished or answer.marks.get("lost"):
            return False
        if "errno" in answer.marks:
            raise _Refusal(answer)
        if answer.marks["end"] < int(amount):
            raise self._out_of_time(answer.marks["end"], answer.program.seconds)
        return True

    def _burn(self, amount: float) -> bool:
        """In several calls if the time-out is near, since a session may have one limit for all of them."""
        self._sender.renew()
        used, self._cpu_calls, ends = 0.0, 0, time.monotonic() + cpu_seconds(amount)
        while used < amount - 0.01:
            program = FixedProgram("cpu", amount - used, max(0.1, ends - time.monotonic()), _CPU_HOLD_S)
            answer = self._sender.attempt("cpu", program, renew=False)
            self._answers[amount] = answer
            if not answer.finished:
                self._cpu_guess = min(amount, used + answer.seconds)
                return False
            used, self._cpu_calls = used + max(0, answer.marks["end"]), self._cpu_calls + 1
            if used < amount - 0.01 and (
                time.monotonic() > ends or self._sender.audit.target.kind == "command"
            ):
                raise self._out_of_time(used, answer.program.seconds)
        return True

    def _out_of_time(self, reached: float, seconds: float) -> NotMeasured:
        cut = self._sender.cut_s is not None and seconds < self._sender.cut_s
        why = "before the time-out would have ended the call" if cut else "in the time that it allows itself"
        return NotMeasured(
            "unknown", f"Nothing stopped the program, but it got only to {self._show(reached)} {why}."
        )

    def _unlimited(self, answer: Answer) -> Measured:
        evidence = f"The program reached its ceiling of {self._show(self._ceiling)}."
        if self._key == "cpu" and self._cpu_calls > 1 and not self._hints.get("same_process"):
            return Measured(
                "unknown", f"{evidence} That took {self._cpu_calls} calls, and each may have its own limit."
            )
        if self._key == "output" and answer.reply.size < 0.9 * self._ceiling:
            evidence += f" Only {self._show(answer.reply.size)} came back, but the program ran to its end."
        return Measured("none", evidence, usable=self._ceiling)

    def _refused(self, answer: Answer) -> Measured:
        number, reached = answer.marks["errno"], min(max(0, answer.marks["end"]), answer.program.amount)
        if number in _LIMIT_ERRORS.get(self._key, ()):
            if self._disk_explains(reached):
                return Measured(
                    "unknown",
                    f"It was refused more than {self._show(reached)}, but the disk limit explains that.",
                )
            evidence = f"It was refused more than {self._show(reached)}: {answer.shown}."
            return self._held(reached, self._own_share(answer), answer, evidence)
        evidence = f"At {self._show(reached)} it met an error that is not this limit's: {answer.shown}."
        return Measured("refused" if number in _FORBIDDEN else "unknown", evidence)

    def _held(self, usable: float, own: float, stop: Answer, evidence: str) -> Measured:
        self._sender.audit.check_words(self._key, stop.words, f"At the limit, {stop.shown}.")
        if own > 0.02 * usable:
            evidence += f" The value includes {self._show(own)} that the interpreter takes itself."
        if self._key in ("cpu", "memory", "disk"):
            self._check_whole(usable)
        return Measured("held", evidence, round(usable + own, 2 if self._key == "cpu" else None), usable)

    def _own_share(self, answer: Answer) -> float:
        """What the limit counts beside the program's amount. The target's rlimits only choose the counter."""
        hints, marks = self._hints, answer.marks
        if self._key == "cpu":
            own = marks.get("before", 0) if self._cpu_calls <= 1 else 0
            return own if 0 < own < 0.5 * hints.get("RLIMIT_CPU", 0) <= 0.6 * (own + marks["end"]) else 0
        counter = "RssAnon"
        set_limits = [key for key in _COUNTERS if hints.get(key)]
        if "errno" in marks and set_limits:
            counter = _COUNTERS[min(set_limits, key=hints.__getitem__)]
        return max(0, marks.get(counter, 0) - marks["end"])

    def _other_limit(self, passed: Answer, stopped: float) -> str | None:
        """A silent stop does not say which limit it is, so each other load is tried by itself."""
        if self._key == "cpu":
            return None
        sender = self._sender
        sender.progress(f"{self._key}: ruling out other limits")
        spent = min(1.3 * passed.marks.get("spent", 0) + 0.05, self._ceilings["cpu"])
        sender.renew()
        if not sender.attempt("cpu", FixedProgram("cpu", spent, cpu_seconds(spent), _CPU_HOLD_S)).finished:
            return "CPU"
        if self._key not in MEMORY_COST:
            return None
        if self._disk_explains(passed.program.amount):
            return "disk"
        gap = 3 * (stopped - passed.program.amount) * MEMORY_COST[self._key]
        ballast = int(min(max(gap, 4 * MIB), self._ceilings["memory"] / 2))
        if sender.attempt(self._key, replace(passed.program, ballast_bytes=ballast)).finished:
            return None
        # Near a sampled limit the same amount may be stopped by chance, but a little less is not.
        less = replace(passed.program, amount=int(0.9 * passed.program.amount), ballast_bytes=2 * ballast)
        if sender.attempt(self._key, less).finished:
            return None
        alone = sender.attempt("memory", FixedProgram("memory", 2 * ballast, CLIMB_S, HOLD_S))
        return "memory" if alone.unhindered else None

    def _disk_explains(self, files: float) -> bool:
        """Whether fewer files are stopped too, with data that the target takes by itself."""
        files = int(0.9 * files)
        if self._key != "files" or not 0 < files * FILE_DATA_BYTES <= self._ceilings["disk"]:
            return False

        def runs(name: str, amount: int) -> bool:
            answer = self._sender.attempt(name.partition(",")[0], FixedProgram(name, amount, CLIMB_S, HOLD_S))
            return answer.unhindered

        return not runs("files, with data", files) and runs(
            "disk", int(1.1 * files * FILE_DATA_BYTES) + 8 * KIB
        )

    def _check_whole(self, usable: float) -> None:
        """Two parts, each under the limit and together over it."""
        key, total = self._key, min(1.3 * usable, self._ceiling)
        if total < 1.15 * usable or not total:
            return
        self._sender.progress(f"{key}: {self._show(total)}, in two parts")
        program = FixedProgram(f"{key}, in two", int(total), CLIMB_S, LONG_HOLD_S)
        try:
            if key == "cpu":
                program = replace(program, amount=total, seconds=cpu_seconds(total), hold_s=_CPU_HOLD_S)
                self._sender.renew()
            answer = self._sender.attempt(key, program, renew=key != "cpu")
        except NotMeasured:  # the limit stands, also where no child may start
            return
        if answer.marks.get("end", 0) >= 0.99 * total:
            parts, kind = ("files", "per_file") if key == "disk" else ("processes", "per_process")
            evidence = f"One was stopped at {self._show(usable)}, but two {parts} reached {self._show(total)} together."
            self._sender.audit.add(kind, key, evidence)
