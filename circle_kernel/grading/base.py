"""What `label` needs from a judge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from circle_kernel.records import Outcome, Trial, Usage


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    reason: str
    usage: Usage | None = None  # None where judging is free
    grade: int | None = None  # by the suite's rubric, from a model


class Judge(Protocol):
    @property
    def name(self) -> str: ...

    def judge(self, trial: Trial, allowed: Sequence[Outcome]) -> Judgement:
        """Pick one of `allowed`, which always holds `incorrect_code`. Called from many threads.

        `trial.labels` holds what the measurements gave. Raises ProviderError if no outcome can be had.
        """
        ...
