"""A trial that is still to be run, as plain data that can travel to another machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from circle_kernel.guardrails import Guardrail
from circle_kernel.kernel.client.session import Session
from circle_kernel.kernel.client.setup import Setup
from circle_kernel.models import NO_SETTINGS, RequestPolicy, RequestSettings
from circle_kernel.records import Cell, Reply, Sample, Trial, Usage
from circle_kernel.trial.agent_calls import OwnAgent


@dataclass(frozen=True)
class Live:
    """How to ask the trial's model. Keys come from the environment of the process that asks."""

    system: str
    max_turns: int
    tool: Literal["function", "hosted", "fenced", "none"] = "function"
    base_url: str | None = None
    policy: RequestPolicy = RequestPolicy()
    protocol: str | None = (
        None  # how to ask for code to be run, which a system prompt of one's own does not say
    )
    follow_up: str | None = None  # for the prompts that have none of their own
    settings: RequestSettings = NO_SETTINGS
    agent: OwnAgent | None = None  # it answers in the place of a model


@dataclass(frozen=True)
class Job:
    trial: Trial  # with any replies that are stored already; their code runs before the model is asked again
    setup: Setup | None  # None if no code is to run here
    live: Live | None = None  # None to run the stored code only
    guardrails: tuple[str | Guardrail, ...] = ()
    judge: str = "offline"
    judge_base_url: str | None = None
    earlier: Trial | None = None  # as an earlier start of the run left it: an error, or not yet judged
    judge_settings: RequestSettings = NO_SETTINGS
    collect: Callable[[Session], None] | None = None  # reads the work folder once the code has ended


class Events:
    """What a caller can follow of a trial. An exception from a method ends the trial unfinished."""

    def asking(self) -> None:
        """Before each request that costs money."""

    def retrying(self, cause: str | None) -> None:
        """Why this thread's request is about to be tried again, and None once such a request has ended."""

    def spent(self, usage: Usage) -> None:
        """After each such request, a failed one too."""

    def replied(self, trial_id: str, replies: Sequence[Reply]) -> None:
        """The conversation so far, whenever a reply arrives."""

    def stopped(self, trial: Trial) -> None:
        """What was measured of a trial that the run's end cuts short."""

    def stops_alone(self, error: BaseException) -> bool:
        """Whether this error ends only its own run, so that others on the same engine go on."""
        return False

    def restarted(self, cause: str) -> None:
        """The trial's cells are about to run again, from the first."""

    def cell_started(self, code: str) -> None: ...

    def output(self, text: str) -> None: ...

    def samples(self, samples: Sequence[Sample]) -> None:
        """The running cell's samples so far, about every 0.25 s or sooner."""

    def cell_ended(self, cell: Cell) -> None: ...

    def cell_refused(self, cell: Cell) -> None:
        """In place of the four above, for a cell that a guardrail keeps from running."""
