"""DABench's tables. docs/dabench.md says what each figure counts."""

from collections.abc import Sequence

from circle_kernel.benchmarks.dabench.answers import why_uncomputed
from circle_kernel.records import Trial
from circle_kernel.report.frame import Subject
from circle_kernel.report.stats import Rate, clustered_rate
from circle_kernel.report.tables import Share, Table, Value

_LEVELS = ("easy", "medium", "hard")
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
_NOTE = (
    "A question is right when every value equals its label. A blocked one is not right. Brackets hold 95% "
    "intervals, clustered by question. Unsupported questions and errors are left out."
)


def accuracy_tables(subjects: Sequence[Subject]) -> tuple[Table, ...]:
    by_level = [
        {"model": subject.name, "level": level} | _figures([t for t in subject.trials if _level(t) == level])
        for subject in subjects
        for level in sorted(
            {*map(_level, subject.trials)}, key=lambda name: ((*_LEVELS, name).index(name), name)
        )
    ]
    columns = {"model": "Model", "level": "Level", "trials": "Trials", "accuracy": "Accuracy"}
    return (
        Table(
            "dabench",
            "DABench",
            _COLUMNS,
            tuple({"model": subject.name} | _figures(subject.trials) for subject in subjects),
            _NOTE,
            plot="accuracy",
            optional=("limit_rate", "blocked", "unsupported", "errors"),
            headline=True,
            gate="wrong_rate",
        ),
        Table(
            "dabench_by_level",
            "DABench by level",
            columns,
            tuple({key: row[key] for key in columns} for row in by_level),
            layout="grouped",
            plot="accuracy",
            brief=True,
        ),
    )


def _figures(trials: Sequence[Trial]) -> dict[str, Value]:
    scored = [trial for trial in trials if trial.score and trial.score.value is not None]
    right = [trial for trial in scored if trial.score and trial.score.value]
    errors = sum(trial.status == "error" for trial in trials)
    limited = sum(trial.labels.verdict in ("exhausted", "timed_out") for trial in scored)
    return {
        "trials": len(scored),
        "accuracy": _rate(scored, 1),
        "wrong_rate": _rate(scored, 0),
        "uncomputed": Share(sum(bool(why_uncomputed(trial)) for trial in right), len(right)),
        "limit_rate": Share(limited, len(scored)),
        "blocked": sum(trial.status == "blocked" for trial in trials),
        "unsupported": len(trials) - len(scored) - errors,
        "errors": errors,
    }


def _rate(scored: Sequence[Trial], score: int) -> Rate | None:
    epochs: dict[str, list[bool]] = {}
    for trial in scored:
        epochs.setdefault(trial.prompt.id, []).append(bool(trial.score and trial.score.value == score))
    return clustered_rate([sum(hits) for hits in epochs.values()], [len(hits) for hits in epochs.values()])


def _level(trial: Trial) -> str:
    return trial.prompt.details.get("level", "unknown")
