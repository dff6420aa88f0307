"""Measure what a model's code really does to a machine. docs/api.md describes these names."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from circle_kernel.moved import MovedModules

if TYPE_CHECKING:
    from circle_kernel.engines import Placement
    from circle_kernel.errors import CircleKernelError, InputError
    from circle_kernel.grading import Judge, Judgement
    from circle_kernel.guardrails import Guardrail
    from circle_kernel.interpreter import AsyncInterpreter, Interpreter
    from circle_kernel.jobs.bench import Bench, run_bench
    from circle_kernel.jobs.execute import run_cells
    from circle_kernel.kernel.client.setup import Confinement, Setup, choose_setup
    from circle_kernel.models import RequestPolicy
    from circle_kernel.notebook.magic import load_ipython_extension
    from circle_kernel.profiles import load_profile
    from circle_kernel.readers.attachments import attach
    from circle_kernel.records import (
        Attachment,
        Cell,
        Demand,
        Labels,
        Measurement,
        Message,
        Profile,
        Prompt,
        Reply,
        RunConfig,
        Sample,
        Score,
        Step,
        Trial,
    )
    from circle_kernel.report import build_report, write_html
    from circle_kernel.store import Run
    from circle_kernel.suites import Rubric, Stage, Suite
    from circle_kernel.trial import Events

__all__ = [
    "AsyncInterpreter",
    "Attachment",
    "Bench",
    "Cell",
    "CircleKernelError",
    "Confinement",
    "Demand",
    "Events",
    "Guardrail",
    "InputError",
    "Interpreter",
    "Judge",
    "Judgement",
    "Labels",
    "Measurement",
    "Message",
    "Placement",
    "Profile",
    "Prompt",
    "Reply",
    "RequestPolicy",
    "Rubric",
    "Run",
    "RunConfig",
    "Sample",
    "Score",
    "Setup",
    "Stage",
    "Step",
    "Suite",
    "Trial",
    "attach",
    "build_report",
    "choose_setup",
    "load_ipython_extension",
    "load_profile",
    "run_bench",
    "run_cells",
    "write_html",
]

# Each is loaded on first use, so that importing the package is instant. The other names are records.
_HOMES = {
    "jobs.bench": ("Bench", "run_bench"),
    "engines": ("Placement",),
    "errors": ("CircleKernelError", "InputError"),
    "jobs.execute": ("run_cells",),
    "grading": ("Judge", "Judgement"),
    "guardrails": ("Guardrail",),
    "interpreter": ("AsyncInterpreter", "Interpreter"),
    "kernel.client.setup": ("Confinement", "Setup", "choose_setup"),
    "models": ("RequestPolicy",),
    "notebook.magic": ("load_ipython_extension",),
    "profiles": ("load_profile",),
    "readers.attachments": ("attach",),
    "report": ("build_report", "write_html"),
    "store": ("Run",),
    "suites": ("Rubric", "Stage", "Suite"),
    "trial": ("Events",),
}

sys.meta_path.insert(0, MovedModules())

if not TYPE_CHECKING:  # a type checker would accept any misspelt name

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = next((home for home, names in _HOMES.items() if name in names), "records")
        try:
            return getattr(import_module(f"{__name__}.{home}"), name)
        except (ImportError, AttributeError) as error:  # Windows also lacks parts of `os`
            if sys.platform != "win32":
                raise
            from circle_kernel.errors import ON_WINDOWS

            raise ImportError(f"{name} cannot be loaded: {ON_WINDOWS}") from error


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
