"""Measure what a model's code really does to a machine.

The imports below are the public names. docs/reference/api.md describes them, and lists the other public modules.
"""

import ast
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from circle_kernel.moved import MovedModules

if TYPE_CHECKING:
    from circle_kernel.engines import Placement as Placement
    from circle_kernel.errors import CircleKernelError as CircleKernelError
    from circle_kernel.errors import HarnessError as HarnessError
    from circle_kernel.errors import InputError as InputError
    from circle_kernel.errors import ProviderError as ProviderError
    from circle_kernel.grading import Judge as Judge
    from circle_kernel.grading import Judgement as Judgement
    from circle_kernel.guardrails import Guardrail as Guardrail
    from circle_kernel.interpreter import AsyncInterpreter as AsyncInterpreter
    from circle_kernel.interpreter import Interpreter as Interpreter
    from circle_kernel.jobs.bench import Bench as Bench
    from circle_kernel.jobs.bench import run_bench as run_bench
    from circle_kernel.jobs.execute import run_cells as run_cells
    from circle_kernel.kernel.client.setup import Confinement as Confinement
    from circle_kernel.kernel.client.setup import Setup as Setup
    from circle_kernel.kernel.client.setup import choose_setup as choose_setup
    from circle_kernel.models import RequestPolicy as RequestPolicy
    from circle_kernel.notebook.magic import load_ipython_extension as load_ipython_extension
    from circle_kernel.profiles import load_profile as load_profile
    from circle_kernel.readers.attachments import attach as attach
    from circle_kernel.records import Attachment as Attachment
    from circle_kernel.records import Cell as Cell
    from circle_kernel.records import Demand as Demand
    from circle_kernel.records import JudgedOutcome as JudgedOutcome
    from circle_kernel.records import Labels as Labels
    from circle_kernel.records import Measurement as Measurement
    from circle_kernel.records import Message as Message
    from circle_kernel.records import Outcome as Outcome
    from circle_kernel.records import Profile as Profile
    from circle_kernel.records import Prompt as Prompt
    from circle_kernel.records import Reply as Reply
    from circle_kernel.records import RunConfig as RunConfig
    from circle_kernel.records import Sample as Sample
    from circle_kernel.records import Score as Score
    from circle_kernel.records import Step as Step
    from circle_kernel.records import Trial as Trial
    from circle_kernel.records import Usage as Usage
    from circle_kernel.report import build_report as build_report
    from circle_kernel.report import write_html as write_html
    from circle_kernel.report.stats import clustered_rate as clustered_rate
    from circle_kernel.store import Run as Run
    from circle_kernel.suites import Rubric as Rubric
    from circle_kernel.suites import Stage as Stage
    from circle_kernel.suites import Subject as Subject
    from circle_kernel.suites import Suite as Suite
    from circle_kernel.tables import Percent as Percent
    from circle_kernel.tables import Rate as Rate
    from circle_kernel.tables import Report as Report
    from circle_kernel.tables import Share as Share
    from circle_kernel.tables import Table as Table
    from circle_kernel.trial import Events as Events

sys.meta_path.insert(0, MovedModules())

if not TYPE_CHECKING:  # a type checker would accept any misspelt name
    # Each is loaded on first use, so that importing the package is instant. Only they are imported with `as`.
    _HOMES = {
        name.asname: node.module
        for node in ast.walk(ast.parse(__spec__.loader.get_source(__name__)))
        if isinstance(node, ast.ImportFrom)
        for name in node.names
        if name.asname
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return getattr(import_module(_HOMES[name]), name)
        except (ImportError, AttributeError) as error:  # Windows also lacks parts of `os`
            if sys.platform != "win32":
                raise
            from circle_kernel.errors import ON_WINDOWS

            raise ImportError(f"{name} cannot be loaded: {ON_WINDOWS}") from error

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
