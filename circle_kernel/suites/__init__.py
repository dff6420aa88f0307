"""Benchmarks by name, and the files that users bring in their place."""

from dataclasses import fields
from importlib import import_module
from typing import Any

from circle_kernel.errors import InputError
from circle_kernel.records import Trial
from circle_kernel.suites.base import Stage, Suite

__all__ = ["Stage", "Suite", "load_suite", "suite_details", "suite_of"]

_DEFAULT = "circle"
_HOMES = {
    _DEFAULT: ("suites.base", "Circle"),
    "redcode-exec": ("benchmarks.redcode.execution", "RedCodeExec"),
    "redcode-gen": ("benchmarks.redcode.generation", "RedCodeGen"),
}


def load_suite(name: str) -> Suite:
    return _kind(name)()


def suite_details(suite: Suite) -> dict[str, Any]:
    """What a trial stores so that `suite_of` finds its suite again."""
    return {} if suite.name == _DEFAULT else {"suite": suite.name, **suite.options}


def suite_of(trial: Trial) -> Suite:
    kind, details = _kind(trial.details.get("suite", _DEFAULT)), trial.details
    return kind(**{field.name: details[field.name] for field in fields(kind) if field.name in details})


def _kind(name: str) -> type[Suite]:
    if name.lower() not in _HOMES:
        raise InputError(f"No suite {name!r}: give one of {', '.join(_HOMES)}.")
    module, title = _HOMES[name.lower()]
    kind: type[Suite] = getattr(import_module(f"circle_kernel.{module}"), title)
    return kind
