"""Stores and judges answers that were recorded elsewhere. It runs none of their code."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.grading import Judge, label, open_judge
from circle_kernel.grading.agreement import Agreement, agreement
from circle_kernel.jobs.relabel import relabel
from circle_kernel.readers.agent_logs.tools import Toolbox
from circle_kernel.readers.agent_logs.trials import CallCounts
from circle_kernel.readers.answer_rows import parse_response as parse_response
from circle_kernel.readers.recorded import Recorded
from circle_kernel.readers.spool import Spool, spooled
from circle_kernel.records import JudgedOutcome, Labels, Outcome, RunConfig, Trial
from circle_kernel.store.run import FILE_NAME, Run
from circle_kernel.text import warn

_CONFIG = RunConfig(kind="import", interpreter="hosted")


@dataclass(frozen=True)
class Imported:
    answers: int
    added: int  # the others were in the run already
    errors: int  # failed requests, which have no outcome
    unknown_labels: int  # the file's label was none of the six outcomes
    with_paper: Agreement
    # The counts in the paper's logs, by model.
    published: dict[str, dict[str, int]] = field(default_factory=dict)
    passed_over: tuple[Path, ...] = ()  # files in the folders that hold no answers
    calls: CallCounts = field(default_factory=CallCounts)  # in agents' logs
    with_lost_calls: int = 0  # answers
    with_moved_folders: int = 0
    repeated_requests: int = 0  # each is the start of a longer conversation, and no answer of its own
    other_traces: int = 0  # with no span of a model or a tool


def import_answers(
    paths: Sequence[str | Path],
    out: str | Path,
    *,
    model: str | None = None,
    judge: Judge | None = None,
    code_tools: Iterable[str] = (),
    shell_tools: Iterable[str] = (),
    ignored_tools: Iterable[str] = (),
) -> Imported:
    """Add the files' answers to the run in `out`: all of them, or after bad input none.

    A folder stands for the logs in it. Those of its files that hold no answers are passed over,
    each with a logged warning. `model` names who answered, in rows that do not say. The offline judge labels
    the new answers. Any other `judge` then labels the whole run, once the answers are safely stored.
    The tools are those of an agent's that we do not know, each as NAME or NAME:ARGUMENT.
    """
    toolbox, offline = Toolbox(code_tools, shell_tools, ignored_tools), open_judge()
    outcomes: list[tuple[Outcome | None, JudgedOutcome | None]] = []
    tally = dict.fromkeys(("errors", "unknown_labels", "with_lost_calls", "with_moved_folders"), 0)

    def counted(trial: Trial) -> Trial:
        outcomes.extend([(trial.paper_outcome, trial.labels.outcome)] * bool(trial.paper_outcome))
        tally["errors"] += trial.status == "error"
        tally["unknown_labels"] += trial.origin.paper_label is not None
        tally["with_lost_calls"] += bool(trial.lost_tools)
        tally["with_moved_folders"] += "moved_folders" in trial.details
        return trial

    with spooled() as spool:
        recorded = Recorded(paths, spool, toolbox)
        places = _spooled(recorded.trials(model), spool)
        if not places:
            raise InputError("These logs hold no conversation: nothing in them is about a model or a tool.")
        with Run.start(out, _config(Path(out))) as run:
            new = [place for name, place in places.items() if not _is_stored(run, name, spool, place)]
            run.set_plan(len(run) + len(new))

            def changed() -> Iterator[Trial]:
                for name, place in places.items():
                    trial, stored = spool.get(place), run.earlier(name)
                    if stored is None:
                        yield counted(label(trial, offline))
                    elif (counted(stored).prompt, stored.prompt.columns) != (
                        trial.prompt,
                        trial.prompt.columns,
                    ):
                        yield replace(stored, prompt=trial.prompt)

            run.put_all(changed())
            if new and run.config != _CONFIG:
                run.set_config(_CONFIG)  # the judge of a `relabel` has not seen these
    for name in toolbox.named.keys() - recorded.calls.met:
        warn(f"No call in these logs is to the tool {name!r:.60}.")
    return Imported(
        answers=len(places),
        added=len(new),
        with_paper=_judged(out, judge) if judge and judge.name != offline.name else agreement(outcomes),
        published={
            name: counts for log in recorded.paper_logs.values() for name, counts in log.published.items()
        },
        passed_over=tuple(recorded.passed_over),
        calls=recorded.calls,
        repeated_requests=recorded.conversations.repeated,
        other_traces=recorded.conversations.incidental,
        **tally,
    )


def read_answers(path: str | Path, *, model: str | None = None) -> list[Trial]:
    """Trials without labels, from any file or folder that `import_answers` takes."""
    with spooled() as spool:
        return [trial for _, trial in Recorded([path], spool).trials(model)]


def _spooled(trials: Iterable[tuple[str, Trial]], spool: Spool[Trial]) -> dict[str, int]:
    """Where each is, by its id. All are read before any is stored."""
    places: dict[str, int] = {}
    for place, trial in trials:
        if trial.id not in places:
            places[trial.id] = spool.add(trial)
        elif spool.get(places[trial.id]) != trial:
            raise InputError(f"{place}: another answer has the id {trial.id!r} too.")
    return places


def _is_stored(run: Run, name: str, spool: Spool[Trial], place: int) -> bool:
    """The columns beside an answer may have changed, and its file may have moved."""
    if (stored := run.earlier(name)) is None:
        return False
    trial = spool.get(place)
    same = replace(
        stored, labels=Labels(), prompt=trial.prompt, origin=replace(stored.origin, log=trial.origin.log)
    )
    if same != trial or stored.prompt.prompt != trial.prompt.prompt:
        advice = "A log that has grown, or is read with other tools, needs a new --out."
        raise InputError(
            f"{run.folder} already holds another answer with the id {name!r}. "
            + (advice if trial.origin.log else "Give a new --out, or another --model if the file has no ids.")
        )
    return True


def _judged(out: str | Path, judge: Judge) -> Agreement:
    judged = relabel(out, judge)
    if judged.kept:
        raise CircleKernelError(
            f"The answers are stored, but the judge failed on {len(judged.kept):,}, and the same command "
            f"asks again. The first: {next(iter(judged.kept.values()))}"
        )
    return judged.with_paper


def _config(folder: Path) -> RunConfig:
    """A run that was relabelled since is still the same import."""
    if not (folder / FILE_NAME).is_file():
        return _CONFIG
    with Run(folder) as run:
        return replace(_CONFIG, judge=run.config.judge)
