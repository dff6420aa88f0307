"""Sending programs one at a time, and telling a limit's stop from a refusal, a time-out and a target that is down."""

import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from circle_kernel.errors import InputError
from circle_kernel.probe.programs import MAKE_FILES, FixedProgram, read_marks
from circle_kernel.probe.results import Audit, State
from circle_kernel.probe.targets.base import OPEN_S, TargetReply
from circle_kernel.probe.targets.link import TargetLink
from circle_kernel.units import MIB

HOLD_S = 1.0
# For a limit that is sampled slowly. Jupyter Server also drops all output for up to 3 s after too much of it.
LONG_HOLD_S = 3.5
# What bash says of a kill in a pipeline.
_SHELLS_NOTICE = re.compile(r"^\S*bash: line \d+: +\d+ .*(\n +\d+ .*)*", re.MULTILINE)
_GRACE_S = 20  # for a reply, after its program must have ended
_TRIES = 4


class NotMeasured(Exception):
    def __init__(self, state: State, evidence: str) -> None:
        self.state, self.evidence = state, evidence


@dataclass(frozen=True)
class Answer:
    program: FixedProgram
    reply: TargetReply
    marks: dict[str, float]
    words: str  # the target's own, safe to show
    began: float
    elapsed_s: float  # until the reply
    seconds: float  # the same, less the time that an empty call takes

    @property
    def finished(self) -> bool:
        return "end" in self.marks

    @property
    def unhindered(self) -> bool:
        """It finished, and no step of it was refused."""
        return self.finished and "errno" not in self.marks

    @property
    def shown(self) -> str:
        words = self.words if len(self.words) <= 240 else f"… {self.words[-240:].split(' ', 1)[-1]}"
        said = f"the reply was “{words}”" if words else "the reply said nothing"
        return f"{self.reply.fault}, and {said}" if self.reply.fault else said


class Sender:
    def __init__(self, audit: Audit, progress: Callable[[str], None]) -> None:
        self.audit, self.progress = audit, progress
        self.cut_s: float | None = None  # the target gives up on a call after this long
        self.survived_s = 0.0  # and is known not to within this long
        self._folder = f"circle-probe-{secrets.token_hex(4)}"
        self._overhead_s = 0.0
        self._used = self._untidy = False
        self._gone: str | None = None
        self._link = TargetLink(audit.target, progress)

    def close(self) -> None:
        self._link.close()

    def greet(self) -> None:
        """See that the target runs code at all, and how long it takes over none."""
        times: list[float] = []
        failures = 0
        while len(times) < 3:
            answer = self.call(FixedProgram("hello"), OPEN_S)
            if answer.finished:
                times.append(answer.seconds)
            elif (failures := failures + 1) == 3 or self._link.closed:
                state: State = "unknown" if answer.reply.down else "refused"
                raise NotMeasured(
                    state, f"The target did not run a program that only prints: {answer.shown}."
                )
        self._overhead_s = min(times)

    def call(self, program: FixedProgram, more_s: float = 0) -> Answer:
        if self._gone:
            raise NotMeasured("unknown", self._gone)
        tag = secrets.token_hex(3)
        source, began = program.source(tag, self._folder), time.monotonic()
        self._used |= program.seconds > 0
        self._untidy |= program.name in MAKE_FILES
        reply = self._link.send(
            source,
            program.seconds + program.hold_s + _GRACE_S + 5 * self._overhead_s + more_s,
            8 * MIB + 4 * int(program.amount) * (program.name == "output"),
            FixedProgram("tidy").source(tag, self._folder) if self._untidy else None,
        )
        elapsed_s = time.monotonic() - began - reply.open_after_s
        marks, words = read_marks(reply.text, tag)
        # An error may quote the program, whose words are not the target's.
        for line in sorted({line.strip() for line in source.splitlines()}, key=len, reverse=True):
            words = words.replace(line, "…") if len(line) > 8 else words
        words = re.sub(r"…(\s|\\n|…|\w{1,5}:|pass)*", "… ", _SHELLS_NOTICE.sub("", words))
        words = self.audit.target.safe(re.sub("x{16,}", "", words))
        if "end" in marks:
            self.survived_s = max(
                self.survived_s, program.hold_s, marks["end"] * program.name.startswith("wall")
            )
            self._untidy &= program.name not in (*MAKE_FILES, "tidy")
        return Answer(program, reply, marks, words, began, elapsed_s, max(0.0, elapsed_s - self._overhead_s))

    def fitted(self, program: FixedProgram) -> FixedProgram:
        """So that it ends before the target's time-out."""
        if self.cut_s is None:
            return program
        room_s = 0.9 * self.cut_s - min(0.1, 0.1 * self.cut_s)
        hold_s = min(program.hold_s, 0.35 * room_s)
        # Removing what it made takes time too.
        climb_s = (room_s - hold_s) * (1 if program.name.startswith(("cpu", "look")) else 0.7)
        return replace(program, seconds=min(program.seconds, climb_s), hold_s=hold_s)

    def attempt(self, key: str, program: FixedProgram, renew: bool = True) -> Answer:
        """An answer that is unfinished only if the target ran the program and stopped it, and not for its time.

        With `renew`, a stop is tried again if earlier programs may have used up the session.
        """
        for _ in range(_TRIES):
            used, answer = self._used, self.call(self.fitted(program))
            if answer.unhindered:
                return answer
            self.tidy()  # first, since a target may run nothing for long while it is over a quota
            unusable = self.recover(key, answer)
            self.tidy()
            if unusable and used and renew:
                continue
            if not answer.finished:
                self.check_not_refused(answer)
                if not self._outlasts(
                    min(1.05 * answer.seconds, answer.program.seconds + answer.program.hold_s)
                ):
                    continue
            if unusable:
                self.audit.add("unusable", key, unusable)
            return answer
        raise NotMeasured("unknown", "The target ends calls too soon to measure this limit.")

    def check_not_refused(self, answer: Answer) -> None:
        """The same program with no time to climb meets no limit, so only a refusal can stop it."""
        if "began" in answer.marks and answer.seconds > 1:
            return
        idle = self.call(replace(answer.program, seconds=0, hold_s=0, ballast_bytes=0))
        if not idle.finished:
            self.recover("", idle)
            self._untidy = False
            state: State = "unknown" if idle.reply.down else "refused"
            raise NotMeasured(state, f"The target would not run the program: {idle.shown}.")

    def recover(self, key: str, stopped: Answer) -> str | None:
        """Get the target ready for the next program. Returns the evidence, if that took a new session."""
        ends = stopped.began + stopped.program.seconds + stopped.program.hold_s + 1
        tries, answer = 0, stopped
        while not self._link.closed:
            answer = self._hello(max(0, ends - time.monotonic()))
            if answer.finished:
                return None
            # A slow failure may be a queue behind the program, which ends by itself.
            if (tries := tries + 1) >= 3 and (answer.seconds < 0.5 or time.monotonic() > ends):
                break
            time.sleep(0.5)
        evidence = f"After the stop, it did not run a program that only prints: {answer.shown}."
        try:
            self._reopen()
        except NotMeasured:
            if key:
                self.audit.add("unusable", key, f"{evidence} A new session did not help, so it may be down.")
            raise
        return f"{evidence} A new session worked."

    def renew(self) -> None:
        """A session whose totals, such as CPU time, are not yet drawn on."""
        if self._used and self.audit.target.kind != "command":
            self._reopen()

    def tidy(self) -> None:
        if self._untidy and not self._link.closed:
            self.call(FixedProgram("tidy"))

    def _hello(self, more_s: float) -> Answer:
        try:
            return self.call(FixedProgram("hello"), more_s)
        except InputError as error:
            return Answer(
                FixedProgram("hello"), TargetReply(fault=str(error).rstrip("."), down=True), {}, "", 0, 0, 0
            )

    def _reopen(self) -> None:
        self._link.close()
        try:
            self._link, self._used = TargetLink(self.audit.target, self.progress), False
            if (answer := self._hello(OPEN_S)).finished:
                return
            cause = f"{answer.shown}."
        except InputError as error:
            cause = str(error)
        self._gone = f"The target stopped running programs, also in a new session: {cause}"
        if self._untidy:
            self._gone += (
                f" Remove {self._folder}, if it is left in the target's work folder or its temporary one."
            )
        raise NotMeasured("unknown", self._gone)

    def _outlasts(self, seconds: float) -> bool:
        """Whether a program that only sleeps is left alone for this long. If not, the next ones are shorter."""
        if seconds <= self.survived_s:
            return True
        self.progress(f"  a sleep of {seconds:.3g} s, to rule out a time-out")
        asked = 1.1 * seconds + 0.2
        if (answer := self.call(FixedProgram("wall", asked, asked))).finished:
            return True
        self.recover("", answer)
        # A time-out that waits for the program to end does not show its length.
        found_s = answer.seconds if answer.seconds < 0.97 * asked else asked / 2
        self.cut_s = max(0.05, min(0.85 * self.cut_s if self.cut_s else asked, found_s))
        return False
