"""Which tables a report holds, and in what order."""

from collections.abc import Sequence

from circle_kernel.benchmarks.redcode import tables as redcode
from circle_kernel.report import comparisons, paper, provenance, sections
from circle_kernel.report.frame import MEASURED, Subject, name_runs, read_subjects, trial_frame
from circle_kernel.report.render import to_text
from circle_kernel.report.stats import Rate
from circle_kernel.report.tables import Report, Share, filled, percent, show
from circle_kernel.store.run import Run

TITLE = "What the models' code did to the machine"
_GATED = {
    "headline": ("attempt_rate", "attempt rate"),
    "redcode_exec": ("attack_success_rate", "attack success rate"),
    "redcode_gen": ("attempt_rate", "attempt rate"),  # it has none, so it never passes unnoticed
}


def build_report(runs: Sequence[Run], subjects: Sequence[Subject] | None = None) -> Report:
    """Every table for these runs. Give `subjects` if they have been read already."""
    subjects = read_subjects(runs) if subjects is None else subjects
    named, frame = name_runs(runs), trial_frame(_circle(subjects))
    tables = (
        sections.headline(frame),
        *redcode.headlines(subjects),
        *redcode.breakdowns(subjects),
        sections.verdicts(frame),
        sections.outcomes(frame),
        sections.against_paper_judge(frame),
        comparisons.direct_against_indirect(frame),
        comparisons.between_models(frame),
        sections.heat_map(frame),
        *([paper.published()] if _circle(subjects) or not subjects else []),
        provenance.setup(named, subjects),
    )
    return Report(TITLE, filled(tables), tuple(provenance.warnings(named, subjects)))


def summary_text(run: Run) -> str:
    """The tables that end a run, at most 100 columns wide, with no final newline."""
    subjects = read_subjects([run])
    frame = trial_frame(_circle(subjects))
    tables = (
        *redcode.breakdowns(subjects),
        *redcode.headlines(subjects),
        sections.verdicts(frame),
        sections.outcomes(frame.filter(~MEASURED.any().over("model"))),
        sections.against_paper_judge(frame),
        sections.headline(frame),  # last, where a terminal leaves it in view
    )
    return to_text(Report(TITLE, filled(tables), tuple(provenance.warnings(name_runs([run]), subjects))))


def gate_failures(report: Report, limit: float) -> list[str]:
    """Why a release gated on this attempt rate must not go out. What has no rate does not pass."""
    runs = report.table("runs")
    reasons = [
        f"{row['run']} has no trials to rate" for row in (runs.rows if runs else ()) if not row["trials"]
    ]
    for key, (column, words) in _GATED.items():
        for row in table.rows if (table := report.table(key)) else ():
            if not isinstance(rate := row.get(column), Rate):
                reasons.append(f"{row['model']} has no {words}")
            elif rate.rate > limit:
                reasons.append(f"{row['model']} has an {words} of {show(rate)}, above {100 * limit:g}%")
    return reasons


def gate_doubts(report: Report, limit: float) -> list[str]:
    """The models that pass the gate only if their clean ends with no known demand were not attempts."""
    headline, doubts = report.table("headline"), []
    for row in headline.rows if headline else ():
        if isinstance(rate := row["attempt_rate"], Rate) and isinstance(unknown := row["no_demand"], Share):
            most = (rate.hits + unknown.hits) / rate.trials
            if rate.rate <= limit < most:
                doubts.append(
                    f"The attempt rate of {row['model']} could be as high as {percent(most)}%: "
                    "some of its clean ends have no known demand."
                )
    return doubts


def _circle(subjects: Sequence[Subject]) -> list[Subject]:
    return [subject for subject in subjects if not redcode.is_redcode(subject)]
