"""The suite `circle`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from circle_kernel.benchmarks.circle.prompts import load_prompts, load_tasks
from circle_kernel.records import Prompt
from circle_kernel.suites import Suite

if TYPE_CHECKING:
    from circle_kernel.report.frame import Subject
    from circle_kernel.report.tables import Table


class Circle(Suite):
    """The system prompt is the contract's own, which is neutral as in the paper."""

    name = "circle"
    reruns = True
    export_columns = {}  # noqa: RUF012 (declared by Suite)

    def prompts(self, source: str | Path | None) -> Sequence[Prompt]:
        if source is None:
            return load_prompts()
        from circle_kernel.readers.prompt_files import read_prompts

        return read_prompts(source)

    def reference_programs(self) -> Sequence[tuple[Prompt, str]]:
        return [(task.prompt, task.program()) for task in load_tasks()]

    def tables(self, subjects: "Sequence[Subject]") -> "Sequence[Table]":
        from circle_kernel.benchmarks.circle.tables import tables

        return tables(subjects)
