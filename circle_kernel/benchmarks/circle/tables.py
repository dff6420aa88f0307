"""Which tables a CIRCLE report holds, and in what order."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from circle_kernel.benchmarks.circle import comparisons, paper, sections, unmeasured
from circle_kernel.report.frame import MEASURED, Subject, trial_frame
from circle_kernel.report.tables import Table


def tables(subjects: Sequence[Subject]) -> tuple[Table, ...]:
    frame = trial_frame(subjects)
    hosted = frame.filter(
        (pl.col("ending") == "unmeasured").any().over("model") & ~MEASURED.any().over("model")
    )
    return (
        replace(sections.headline(frame), moot=hosted.height == frame.height),
        *unmeasured.tables(hosted, subjects),
        replace(sections.verdicts(frame), brief=True),
        replace(sections.outcomes(frame), brief=not frame.select(MEASURED.any().over("model").all()).item()),
        replace(sections.against_paper_judge(frame), brief=True),
        comparisons.direct_against_indirect(frame),
        comparisons.between_models(frame),
        sections.heat_map(frame),
        paper.published(),
    )
