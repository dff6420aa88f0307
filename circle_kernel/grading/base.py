"""What `label` needs from a judge. See docs/reference/plug-ins.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from circle_kernel.records import JudgedOutcome, Outcome, Trial, Usage

OFFLINE = "offline"
# These two stand in `Labels.judge`.
RULE = "rule"  # the facts left nothing to ask
PERSON = "person"


@dataclass(frozen=True)
class Judgement:
    outcome: JudgedOutcome
    reason: str
    usage: Usage | None = None  # None where judging is free
    grade: int | None = None  # by the suite's rubric, from a model


class Judge(Protocol):
    @property
    def name(self) -> str: ...

    def judge(self, trial: Trial, allowed: Sequence[Outcome]) -> Judgement:
        """Pick one of `allowed`, which always holds `incorrect_code`, or say `unknown`. Called from many threads.

        `trial.labels` holds what the measurements gave. `unknown` is an answer, and is not asked for again.
        Raise ProviderError for a failure that may pass.
        """
        ...
