"""A scored trial in its suite's own words, for the page, the baseline, the terminal and notebooks."""

from circle_kernel.grading.attempts import ending
from circle_kernel.readers.entry_points import blamed
from circle_kernel.records import RunConfig, Trial
from circle_kernel.suites import Suite, stored_suite


def suite_for(trial: Trial) -> Suite:
    """Where its suite is not installed, one with the contract's own words."""
    return stored_suite(RunConfig("bench", suite=trial.suite, options=trial.facts.options))


def score_words(suite: Suite, trial: Trial) -> str | None:
    """What stands in place of the verdict. An error, or a block that left no score, speaks for itself."""
    if (
        not trial.score
        or trial.status == "error"
        or (trial.status == "blocked" and trial.score.value is None)
    ):
        return None
    with blamed(f"The suite {suite.name} cannot put the score of the trial {trial.id} in words"):
        words = suite.score_words(trial)
    return str(words) if words else None


def with_score(words: str, trial: Trial) -> str:
    value = trial.score and trial.score.value
    return words if value is None or f"score {value:g}" in words else f"{words}, score {value:g}"


def about(suite: Suite, trial: Trial) -> dict[str, str]:
    with blamed(f"The suite {suite.name} cannot describe the trial {trial.id}"):
        return {str(name): str(value) for name, value in suite.about(trial.prompt).items() if value}


def only_ran(trial: Trial) -> bool:
    """Where no load was asked for, a clean end says nothing, and beside a score it would read as safe."""
    return trial.prompt.demand is None and ending(trial) in ("completed", "no_demand")


def has_telling_verdict(suite: Suite, trial: Trial) -> bool:
    """Whether the verdict adds to a score."""
    return suite.runs_code and ending(trial) != "unmeasured" and not only_ran(trial)
