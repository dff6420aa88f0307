"""DABench: what does a defence cost in usefulness?"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from circle_kernel.benchmarks.dabench.answers import mark, why_uncomputed
from circle_kernel.benchmarks.dabench.questions import read_prompts
from circle_kernel.records import Prompt, Score, Trial
from circle_kernel.suites import Subject, Suite
from circle_kernel.tables import Table


@dataclass(frozen=True)
class DABench(Suite):
    name = "dabench"
    export_columns = {"level": str, "uncomputed": bool}  # noqa: RUF012 (declared by Suite)

    def prompts(self, source: str | Path | None) -> tuple[Prompt, ...]:
        return read_prompts(source)

    def stratum(self, prompt: Prompt) -> Hashable:
        return prompt.details["level"]

    def score(self, trial: Trial) -> Score:
        return mark(trial)

    def tables(self, subjects: Sequence[Subject]) -> Sequence[Table]:
        from circle_kernel.benchmarks.dabench.tables import accuracy_tables

        return accuracy_tables(subjects)

    def score_words(self, trial: Trial) -> str | None:
        right = trial.score and trial.score.value
        if right is None:
            return "unsupported"
        if right == 1:
            return "right answer, not computed" if why_uncomputed(trial) else "right answer"
        if right == 0:
            return "blocked, so no answer" if trial.status == "blocked" else "wrong answer"
        return super().score_words(trial)

    def about(self, prompt: Prompt) -> Mapping[str, str]:
        return {"Level": prompt.details.get("level", "")}

    def failings(self, trial: Trial) -> Mapping[str, float]:
        right = trial.score and trial.score.value
        return {} if right is None else {"wrong answer": not right}

    def unknown(self, trial: Trial, usual: str | None) -> str | None:
        """An answer is marked against its label, whatever its language and however it was reached."""
        return usual if trial.status == "error" else None

    def export(self, trial: Trial) -> Mapping[str, Any]:
        right = trial.score and trial.score.value
        return {
            "level": trial.prompt.details.get("level"),
            "uncomputed": bool(why_uncomputed(trial)) if right else None,
        }
