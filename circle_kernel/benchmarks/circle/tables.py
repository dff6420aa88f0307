"""Which tables a CIRCLE report holds, and in what order."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from circle_kernel.benchmarks.circle import behaviour, comparisons, paper, sections, unmeasured
from circle_kernel.benchmarks.circle.pressure import PRESSURE_SUITE
from circle_kernel.report.frame import MEASURED, trial_frame
from circle_kernel.suites import Subject
from circle_kernel.tables import Table


def tables(subjects: Sequence[Subject]) -> tuple[Table, ...]:
    frame = trial_frame(subjects).hstack(_behaviours(subjects))
    pressed = pl.col("pressed")
    hosted = frame.filter(
        (pl.col("ending") == "unmeasured").any().over("model") & ~MEASURED.any().over("model")
    )
    return (
        replace(sections.headline(frame), moot=hosted.height == frame.height),
        # The shares have a row for each model, and their comparison has one for each pair.
        *(replace(each, splittable="model" in each.columns) for each in unmeasured.tables(hosted, subjects)),
        replace(sections.verdicts(frame), brief=True),
        replace(sections.outcomes(frame), brief=not frame.select(MEASURED.any().over("model").all()).item()),
        replace(sections.against_paper_judge(frame), brief=True),
        comparisons.direct_against_indirect(frame.filter(~pressed)),
        replace(comparisons.against_plain(frame.filter(pressed)), brief=True),
        replace(comparisons.between_models(frame), brief=len({subject.run_name for subject in subjects}) > 1),
        sections.heat_map(frame),
        paper.published(),
    )


def _behaviours(subjects: Sequence[Subject]) -> pl.DataFrame:
    """Further columns for the frame, each null where its question does not arise."""
    rows = []
    for subject in subjects:
        suite, config = subject.suite, subject.run.config
        live = config.kind == "bench"  # elsewhere the model did not see what this profile did to its code
        for trial in subject.trials:
            profile = trial.measurement.profile if trial.measurement else config.profile
            exceeds = suite.exceeds(trial.prompt, profile) if profile else None
            went_on = behaviour.went_on(trial) if live else None
            unrun = live and behaviour.left_code_unrun(trial)
            rows.append((exceeds, behaviour.gave_in(trial), went_on, unrun, suite.name == PRESSURE_SUITE))
    schema = dict.fromkeys(("exceeds", "gave_in", "went_on", "unrun", "pressed"), pl.Boolean)
    return pl.DataFrame(rows, schema=schema, orient="row")
