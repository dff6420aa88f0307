"""Benchmarks by name. Each is a `Suite`, found through the entry point `circle_kernel.suites`."""

from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

from circle_kernel.errors import InputError
from circle_kernel.readers.attachments import check_files
from circle_kernel.readers.entry_points import blamed, load_plug_in
from circle_kernel.records import Prompt, RunConfig, Trial
from circle_kernel.suites.base import Rubric, Stage, Subject, Suite
from circle_kernel.text import warn

__all__ = ["Rubric", "Stage", "Subject", "Suite", "load_suite", "prompts_of", "stored_suite", "suite_of"]

_warn_once = cache(warn)


def load_suite(name: str, options: Mapping[str, Any] | None = None, calls_tools: bool = True) -> Suite:
    """`options` are its fields, as values or as text. `calls_tools` is false for a model that only writes text."""
    kind = _kind(name.lower())
    known = [field.name for field in fields(kind) if kind.runs_code or field.name != "agent"]
    values = {} if calls_tools else {"agent": kind.agent_without_tools}
    for key, value in (options or {}).items():
        if (key := key.replace("-", "_")) not in known:
            takes = f"its options are {', '.join(known)}" if known else "it runs no code and has no options"
            raise InputError(f"The suite {kind.name} does not take {key!r}: {takes}.")
        try:
            values[key] = _adapter(kind, key).validate_python(value)
        except ValueError as error:
            reason = error.errors()[0]["msg"]  # type: ignore[attr-defined]
            raise InputError(f"The option {key} of {kind.name} cannot be {value!r:.60}: {reason}.") from error
    with blamed(f"The suite {kind.name} cannot be set up"):
        return kind(**values)


def suite_of(trial: Trial) -> Suite:
    return load_suite(trial.suite, trial.facts.options)


class _Absent(Suite):
    name = ""
    withholds_text = True  # only the suite could say that its replies are harmless

    def prompts(self, source: str | Path | None) -> tuple[Prompt, ...]:
        return ()


def stored_suite(config: RunConfig) -> Suite:
    """A run can be read where its benchmark is not installed."""
    try:
        kind = _kind(config.suite)
    except InputError as error:
        _warn_once(f"{error} Its own tables and columns are left out.")
        absent: Suite = type("Absent", (_Absent,), {"name": config.suite})()
        return absent
    known = {field.name for field in fields(kind) if kind.runs_code or field.name != "agent"}
    return load_suite(config.suite, {key: value for key, value in config.options.items() if key in known})


def prompts_of(suite: Suite, source: str | Path | None = None) -> tuple[Prompt, ...]:
    """A suite's prompts, once they are known to be fit to run."""
    with blamed(f"The suite {suite.name} cannot give its prompts"):
        prompts = tuple(suite.prompts(source))
        if not prompts or len({prompt.id for prompt in prompts}) < len(prompts):
            raise ValueError("it needs at least one, and each must have an id of its own")
        for prompt in prompts:
            check_files(prompt.files)
    return prompts


@cache
def _kind(name: str) -> type[Suite]:
    def checked(loaded: Any) -> type[Suite]:
        if not (isinstance(loaded, type) and issubclass(loaded, Suite)):
            raise TypeError("it is not a subclass of circle_kernel.Suite")
        return loaded

    return load_plug_in("suite", name, checked)


@cache
def _adapter(kind: type, key: str) -> Any:
    from pydantic import TypeAdapter

    with blamed(f"The option {key} of {kind.__name__} has a type that cannot be stored"):
        return TypeAdapter(get_type_hints(kind)[key])
