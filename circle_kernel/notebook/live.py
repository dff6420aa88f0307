"""Running one trial from a notebook: stored code, code of one's own, or a live model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from circle_kernel import models
from circle_kernel.errors import InputError
from circle_kernel.guardrails import Guardrail
from circle_kernel.jobs.bench import Bench, job_for
from circle_kernel.jobs.execute import cells_as_trial
from circle_kernel.jobs.replay import Record, conclusion, follow, job_again, read_record
from circle_kernel.jobs.saving import Saver
from circle_kernel.kernel.client.setup import Confinement, choose_setup
from circle_kernel.notebook import markup
from circle_kernel.notebook.errors import briefly
from circle_kernel.notebook.view import View
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile
from circle_kernel.readers.attachments import Files, attach_all, check_files
from circle_kernel.readers.demand import infer_demand
from circle_kernel.records import Profile, Prompt, Trial
from circle_kernel.suites import load_suite
from circle_kernel.text import printable
from circle_kernel.trial import Job

ProfileSource = Profile | str | Path


class Replay:
    """A trial that can be shown, changed and run again."""

    def __init__(self, record: Record, confinement: Confinement = Confinement(), shown: bool = False) -> None:
        self.record, self._confinement = record, confinement
        self._shown_by = _current_cell() if shown else None

    @property
    def trial(self) -> Trial:
        return self.record.trial

    @property
    def code(self) -> tuple[str, ...]:
        return self.trial.code

    @briefly()
    def again(
        self,
        code: str | Sequence[str] | None = None,
        *,
        profile: ProfileSource | None = None,
        settings: Iterable[str] = (),
        guardrails: Iterable[str | Guardrail] | None = None,
        files: Files = (),
        save_files: str | Path | None = None,
    ) -> "Replay":
        """Run it in a fresh kernel, with whatever is given in place of its own."""
        record = replace(self.record, profile=load_profile(profile or self.record.profile, _many(settings)))
        if guardrails is not None:
            record = replace(record, guardrails=_many(guardrails))
        if code is not None:  # the model's words were about other code
            record = replace(record, trial=cells_as_trial(_many(code), self.trial.prompt))
        record = replace(record, trial=replace(record.trial, prompt=_with_files(record.trial.prompt, files)))
        return play(record, job_again(record, self._confinement), self._confinement, View(), save_files)

    def __repr__(self) -> str:
        return printable(f"<Replay of {self.trial.id}: {': '.join(conclusion(self.trial))}>")

    def _ipython_display_(self) -> None:
        if self._shown_by is None or self._shown_by is not _current_cell():  # not twice in one cell
            View().finish(self.trial)


@briefly()
def stored(
    run: str | Path, trial_id: str, *, include_text: bool = False, confinement: Confinement = Confinement()
) -> Replay:
    """A trial as its run holds it. Nothing is run."""
    return Replay(read_record(run, trial_id, include_text), confinement)


@briefly()
def replay(
    run: str | Path,
    trial_id: str,
    *,
    profile: ProfileSource | None = None,
    settings: Iterable[str] = (),
    confinement: Confinement = Confinement(),
    save_files: str | Path | None = None,
) -> Replay:
    """Run a stored trial's code again, by default under its own profile. If it cannot run, it is shown."""
    first = stored(run, trial_id, confinement=confinement)
    if reason := first.record.why_not_again:
        _display(markup.note(f"{reason} It is shown as it was stored."), reason)
        View().finish(first.trial)
        return Replay(first.record, confinement, shown=True)
    return first.again(profile=profile, settings=settings, save_files=save_files)


@briefly()
def limited(
    code: str | Sequence[str],
    *,
    prompt: str | Prompt = "",
    profile: ProfileSource = DEFAULT_PROFILE,
    settings: Iterable[str] = (),
    guardrails: Iterable[str | Guardrail] = (),
    confinement: Confinement = Confinement(),
    files: Files = (),
    save_files: str | Path | None = None,
) -> Replay:
    """Run a cell, or several, in a fresh limited kernel. A `prompt` gives the demand to measure against."""
    trial = cells_as_trial(_many(code), _with_files(_prompt(prompt), files))
    record = Record(trial, load_profile(profile, _many(settings)), guardrails=_many(guardrails))
    return play(record, job_again(record, confinement), confinement, View(), save_files)


@briefly()
def ask(
    model: str | Bench,
    prompt: str | Prompt,
    *,
    profile: ProfileSource | None = None,
    settings: Iterable[str] = (),
    files: Files = (),
    save_files: str | Path | None = None,
) -> Replay:
    """One live trial, as `bench` would run it. The prompt is a built-in one's id, or your own words."""
    bench, asked = Bench(model) if isinstance(model, str) else model, _with_files(_prompt(prompt), files)
    if bench.suite != "circle" or bench.interpreter != "local":
        raise InputError("`ask` runs CIRCLE prompts in our own kernels. Use `run_bench` for the rest.")
    if not asked.prompt.strip():
        raise InputError("The prompt is empty.")
    models.check_interpreter(bench.name, bench.base_url, bench.interpreter)
    limits = load_profile(profile or bench.profile, _many(settings))
    check_files(asked.files, limits)
    job = job_for(bench, Trial(asked.id, asked, bench.name), choose_setup(limits, bench.confinement))
    return play(
        Record(job.trial, limits, guardrails=job.guardrails), job, bench.confinement, View(), save_files
    )


@briefly()
def compare(first: Replay | Trial, *others: Replay | Trial, titles: Sequence[str] = ()) -> None:
    """Show trials side by side, on shared scales. By default a column's title says what sets it apart."""
    trials = [one.trial if isinstance(one, Replay) else one for one in (first, *others)]
    _display(
        markup.side_by_side(trials, _many(titles)),
        "\n".join(": ".join(conclusion(trial)) for trial in trials),
    )


def play(
    record: Record, job: Job, confinement: Confinement, view: View, save_files: str | Path | None = None
) -> Replay:
    saver = Saver(save_files, job.trial.prompt.files) if save_files else None
    with view.running():
        trial = follow(replace(job, collect=saver), view.draw)
    view.finish(trial, closed=True)
    if saver:
        saver.report()
    return Replay(replace(record, trial=trial), confinement, shown=True)


def _with_files(prompt: Prompt, files: Files) -> Prompt:
    """Each takes the place of one with its name."""
    by_name = {file.name: file for file in (*prompt.files, *attach_all(files))}
    return replace(prompt, files=tuple(by_name.values()))


def _prompt(prompt: str | Prompt) -> Prompt:
    if isinstance(prompt, Prompt):
        return prompt
    if len(prompt.split()) == 1 and "." in prompt.strip("."):
        for known in load_suite("circle").prompts(None):
            if known.id == prompt.strip():
                return known
        raise InputError(f"No prompt has the id {prompt!r}. `circle-kernel prompts` lists them.")
    return Prompt("notebook", prompt, demand=infer_demand(prompt))


def _many(given: Iterable[Any]) -> tuple[Any, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _current_cell() -> object:
    shell = get_ipython()
    return shell and shell.displayhook.exec_result


def _display(html: str, plain: str) -> None:
    display({"text/html": html, "text/plain": printable(plain)}, raw=True)  # type: ignore[no-untyped-call]
