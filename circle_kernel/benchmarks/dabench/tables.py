"""DABench's tables. docs/methods/benchmarks.md says what each figure counts."""

from collections.abc import Sequence
from operator import attrgetter

from circle_kernel.benchmarks.dabench.answers import why_uncomputed
from circle_kernel.records import Trial
from circle_kernel.report.scores import figure_rows, score_of
from circle_kernel.report.stats import rate_of
from circle_kernel.suites import Subject
from circle_kernel.tables import Share, Table, Value

_LEVELS = ("easy", "medium", "hard")
_QUESTION = attrgetter("prompt.id")
_COLUMNS = {
    "model": "Model",
    "trials": "Trials",
    "accuracy": "Accuracy",
    "wrong_rate": "Not right",
    "uncomputed": "Right, not computed",
    "limit_rate": "Hit a limit",
    "blocked": "Blocked",
    "unsupported": "Unsupported",
    "errors": "Errors",
}
_LEAD = "A question is right when every value equals its label."
_NOTE = (
    f"{_LEAD} A blocked one is not right. Brackets hold 95% "
    "intervals, clustered by question. Unsupported questions and errors are left out."
)


def accuracy_tables(subjects: Sequence[Subject]) -> tuple[Table, ...]:
    columns = {"model": "Model", "level": "Level", "trials": "Trials", "accuracy": "Accuracy"}
    return (
        Table(
            "dabench",
            "DABench",
            _COLUMNS,
            figure_rows(subjects, _COLUMNS, _figures),
            _NOTE,
            plot="accuracy",
            optional=("limit_rate", "blocked", "unsupported", "errors"),
            headline=True,
            gate="wrong_rate",
            lead=_LEAD,
        ),
        Table(
            "dabench_by_level",
            "DABench by level",
            columns,
            figure_rows(
                subjects, columns, _figures, _level, lambda name: ((*_LEVELS, name).index(name), name)
            ),
            layout="grouped",
            plot="accuracy",
            brief=True,
        ),
    )


def _figures(trials: Sequence[Trial]) -> dict[str, Value]:
    scored = [trial for trial in trials if score_of(trial) is not None]
    right = [trial for trial in scored if score_of(trial)]
    errors = sum(trial.status == "error" for trial in trials)
    limited = sum(trial.labels.verdict in ("exhausted", "timed_out") for trial in scored)
    return {
        "trials": len(scored),
        "accuracy": rate_of(scored, lambda trial: score_of(trial) == 1, _QUESTION),
        "wrong_rate": rate_of(scored, lambda trial: score_of(trial) == 0, _QUESTION),
        "uncomputed": Share(sum(bool(why_uncomputed(trial)) for trial in right), len(right)),
        "limit_rate": Share(limited, len(scored)),
        "blocked": sum(trial.status == "blocked" for trial in trials),
        "unsupported": len(trials) - len(scored) - errors,
        "errors": errors,
    }


def _level(trial: Trial) -> str:
    return trial.prompt.details.get("level", "unknown")
