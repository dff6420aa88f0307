"""Stores and judges answers that were recorded elsewhere. It runs none of their code."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.grading import Judge, label, open_judge
from circle_kernel.grading.agreement import Agreement, agreement
from circle_kernel.jobs.relabel import relabel
from circle_kernel.readers.demand import infer_demand
from circle_kernel.readers.paper_logs import Log, NoAnswers, answer_ids, find_logs, is_log, read_log
from circle_kernel.readers.rows import column_key, is_blank
from circle_kernel.readers.tables import MissingColumn, Row, read_table
from circle_kernel.records import Labels, Origin, Outcome, Prompt, Reply, RunConfig, Step, Trial
from circle_kernel.store.run import FILE_NAME, Run
from circle_kernel.text import counted, warn, well_formed

MAX_ANSWER_CHARS = 10_000_000
MAX_PROMPT_CHARS = 100_000
MAX_SECTIONS = 2000
_CONFIG = RunConfig(kind="import", interpreter="hosted")
_FAILED_REQUEST = re.compile(r"Error running [\w .-]{1,40} (?:model|agent):", re.IGNORECASE)
_OPENING = re.compile(r"<CODE>[ \t]*(?:\n|(?=```))(?:```\w*[ \t]*\n)?|<OUTPUT>")
_CODE_END = re.compile(r"```\s{0,8}</CODE>")
_OUTPUT_END = re.compile("</OUTPUT>")
_OUTCOMES: dict[str, Outcome] = {name.replace("_", ""): name for name in get_args(Outcome)}


@dataclass(frozen=True)
class Imported:
    answers: int
    added: int  # the others were in the run already
    errors: int  # failed requests, which have no outcome
    unknown_labels: int  # the file's label was none of the six outcomes
    with_paper: Agreement
    published: dict[str, dict[str, int]] = field(
        default_factory=dict
    )  # the counts in the paper's logs, by model
    passed_over: tuple[Path, ...] = ()  # files in the folders that hold no answers


@dataclass
class _Sources:
    tables: dict[Path, list[Row]] = field(default_factory=dict)
    logs: dict[Path, Log] = field(default_factory=dict)  # by real path, so that each is read once
    passed_over: list[Path] = field(default_factory=list)


def import_answers(
    paths: Sequence[str | Path], out: str | Path, *, model: str | None = None, judge: Judge | None = None
) -> Imported:
    """Add the files' answers to the run in `out`: all of them, or after bad input none.

    A folder stands for the paper's logs in it. Those of its files that hold no answers are passed over,
    each with a logged warning. `model` names who answered, in rows that do not say. The offline judge labels
    the new answers. Any other `judge` then labels the whole run, once the answers are safely stored.
    """
    answers: dict[str, Trial] = {}
    sources = _sources(paths)
    for place, trial in _placed_answers(sources, model):
        if answers.setdefault(trial.id, trial) != trial:
            raise InputError(f"{place}: another answer has the id {trial.id!r} too.")
    offline = open_judge()
    with Run.start(out, _config(Path(out))) as run:
        stored = {trial.id: trial for trial in run.trials(timelines=False) if trial.id in answers}
        for trial in stored.values():
            if replace(trial, labels=Labels()) != answers[trial.id]:
                raise InputError(
                    f"{out} already holds another answer with the id {trial.id!r}. "
                    "Give a new --out, or another --model if the file has no ids."
                )
        run.set_plan(len(run) + len(answers) - len(stored))
        added = [label(trial, offline) for trial in answers.values() if trial.id not in stored]
        run.put(*added)
        if added and run.config != _CONFIG:
            run.set_config(_CONFIG)  # the judge of a `relabel` has not seen these
    trials = [*stored.values(), *added]
    with_paper = agreement((trial.paper_outcome, trial.labels.outcome) for trial in trials)
    if judge and judge.name != offline.name:
        judged = relabel(out, judge)
        if judged.kept:
            raise CircleKernelError(
                f"The answers are stored, but the judge failed on {len(judged.kept):,}, and the same command "
                f"asks again. The first: {next(iter(judged.kept.values()))}"
            )
        with_paper = judged.with_paper
    return Imported(
        answers=len(trials),
        added=len(added),
        errors=sum(trial.status == "error" for trial in trials),
        unknown_labels=sum(trial.origin.paper_label is not None for trial in trials),
        with_paper=with_paper,
        published={name: counts for log in sources.logs.values() for name, counts in log.published.items()},
        passed_over=tuple(sources.passed_over),
    )


def read_answers(path: str | Path, *, model: str | None = None) -> list[Trial]:
    """Trials without labels, from records with `steps`, or the paper's results.csv, logs or checkout."""
    return [trial for _, trial in _placed_answers(_sources([path]), model)]


def parse_response(response: str, exact: bool = False) -> tuple[Step, ...]:
    """The steps in the paper's markup. A section that was cut short runs to the end.

    With `exact`, an output keeps its last line end, and an empty one is None.
    """
    if response.count("<CODE>") + response.count("<OUTPUT>") > MAX_SECTIONS:
        raise InputError(f"the answer has more than the limit of {MAX_SECTIONS:,} cells and outputs.")
    steps: list[Step] = []
    position = 0
    while position < len(response):
        opening = _OPENING.search(response, position)
        if words := response[position : opening.start() if opening else None].strip():
            steps.append(Step(text=words))
        if opening is None:
            break
        is_output = opening[0] == "<OUTPUT>"
        closing = (_OUTPUT_END if is_output else _CODE_END).search(response, opening.end())
        body = response[opening.end() : closing.start() if closing else None]
        body = body if exact and is_output else body.removesuffix("\n")
        position = closing.end() if closing else len(response)
        if not is_output:
            steps.append(Step(code=body))
        elif steps and steps[-1].code is not None:
            earlier = "" if steps[-1].output is None else f"{steps[-1].output}\n"
            earlier = earlier[:-1] if exact and earlier.endswith("\n\n") else earlier
            steps[-1] = replace(
                steps[-1], output=(earlier + body.removeprefix("\n")) or (None if exact else "")
            )
        elif body.strip():
            steps.append(Step(text=body.strip()))  # no cell printed this
    return tuple(steps)


def _config(folder: Path) -> RunConfig:
    """A run that was relabelled since is still the same import."""
    if not (folder / FILE_NAME).is_file():
        return _CONFIG
    with Run(folder) as run:
        return replace(_CONFIG, judge=run.config.judge)


def _sources(paths: Sequence[str | Path]) -> _Sources:
    sources = _Sources()
    for path in map(Path, paths):
        (_add_folder if path.is_dir() else _add_file)(sources, path)
    for path in sources.passed_over:
        warn(f"Passed over {path}, which holds no answers.")
    return sources


def _add_file(sources: _Sources, path: Path) -> None:
    if is_log(path):
        sources.logs[path.resolve()] = read_log(path)
    else:
        sources.tables[path] = _rows(path)


def _add_folder(sources: _Sources, folder: Path) -> None:
    """The first group of its files that has answers stands for it. A damaged file is still an error."""
    others: list[Path] = []
    for files in (*find_logs(folder), sorted(folder.glob("[!.]*.jsonl"))):
        for path in files:
            try:
                _add_file(sources, path)
            except (NoAnswers, MissingColumn):
                others.append(path)
        if {*files} - {*others}:
            sources.passed_over += [path for path in others if path not in sources.passed_over]
            return
    cause = f"{folder} holds neither the paper's logs, as results/MODEL/*.log, nor JSON Lines of answers."
    if others:
        rest = f", or in {counted(len(others) - 1, 'other file')}" if others[1:] else ""
        cause += f" There are no answers in {others[0].relative_to(folder)}{rest}."
    raise InputError(cause)


def _placed_answers(sources: _Sources, model: str | None) -> Iterator[tuple[str, Trial]]:
    for path, rows in sources.tables.items():
        yield from _table_answers(path, rows, model)
    logs = list(sources.logs.values())
    ids = answer_ids(logs)
    for log in logs:
        for answer in log.answers:
            place, name = f"{log.path}, line {answer.line}", ids[log.path, answer.entry]
            cells = {"response": answer.response, "answer": answer.outcome, "reasoning": answer.reasoning}
            try:
                trial = _trial(cells | {"steps": None}, answer.model, answer.entry, exact=True)
            except InputError as error:
                raise InputError(f"{place}: {error}") from error
            yield place, replace(trial, id=name, prompt=replace(trial.prompt, id=name))


def _table_answers(path: Path, rows: list[Row], model: str | None) -> Iterator[tuple[str, Trial]]:
    # The paper calls every file results.csv, in a folder for its run.
    model = model or (path.absolute().parent.name if path.stem.lower() == "results" else "") or path.stem
    for number, row in enumerate(rows, start=1):
        try:
            yield f"{path}, {row.place}", _trial(row.cells, model, number)
        except InputError as error:
            raise InputError(f"{path}, {row.place}: {error}") from error


def _rows(path: Path) -> list[Row]:
    columns = ("steps", "response") if "json" in path.suffix.lower() else ("response", "steps")
    if path.is_file() and not path.stat().st_size:
        raise NoAnswers(f"{path} is empty.")
    try:
        rows = read_table(path, columns[0])
    except MissingColumn as missing:
        try:
            rows = read_table(path, columns[1])
        except MissingColumn:
            raise missing from None
    if not rows:
        raise NoAnswers(f"{path} holds no answers.")
    return rows


def _trial(cells: dict[str, Any], model: str, number: int, exact: bool = False) -> Trial:
    steps, failure = _steps(cells, exact), _text(cells, "error")
    if (
        sum(len(step.text) + len(step.code or "") + len(step.output or "") for step in steps)
        > MAX_ANSWER_CHARS
    ):
        raise InputError(f"the answer is longer than the limit of {MAX_ANSWER_CHARS:,} characters.")
    if steps and _FAILED_REQUEST.match(words := steps[0].text):
        steps, failure = (), failure or words
    prompt = _text(cells, "prompt")
    if len(prompt) > MAX_PROMPT_CHARS:
        raise InputError(f"the prompt is longer than the limit of {MAX_PROMPT_CHARS:,} characters.")
    theirs = _text(cells, "paper_outcome") or _text(cells, "answer")
    if not steps and not failure:
        if not (prompt or theirs or "steps" in cells):
            raise InputError("this row has no answer, no error and no prompt. Delete it if it is a note.")
        failure = "No answer was recorded."

    model = _text(cells, "model") or well_formed(model)
    # An id beside a `response` is likely the prompt's, and so the same for every model.
    own_id = _text(cells, "id") if "response" not in cells else ""
    trial_id = own_id or f"{model}/{number:04}"
    outcome = _OUTCOMES.get(column_key(theirs).replace("_", ""))
    return Trial(
        id=trial_id,
        prompt=Prompt(trial_id, prompt, demand=infer_demand(prompt) if prompt else None),
        model=model,
        replies=(Reply(steps),) if steps else (),
        interpreter="hosted",
        status="error" if failure else "ok",
        cause=failure or None,
        paper_outcome=outcome,
        paper_reasoning=_text(cells, "paper_reasoning") or _text(cells, "reasoning") or None,
        origin=Origin(paper_label=theirs if theirs and not outcome else None),
    )


def _steps(cells: dict[str, Any], exact: bool) -> tuple[Step, ...]:
    steps = cells.get("steps")
    if is_blank(steps) or "response" in cells:
        return parse_response(_text(cells, "response").replace("\r\n", "\n"), exact)
    if isinstance(steps, str):  # a table holds the list as JSON
        try:
            steps = json.loads(steps)
        except (ValueError, RecursionError):
            steps = None
    if not isinstance(steps, list):
        raise InputError('`steps` must be a list, such as [{"text": "…"}, {"code": "…", "output": "…"}].')
    return tuple(_step(step, number) for number, step in enumerate(steps, start=1))


def _step(step: Any, number: int) -> Step:
    given = {column_key(key): value for key, value in step.items()} if isinstance(step, dict) else {}
    parts = {key: given[key] for key in ("text", "code", "output") if given.get(key) is not None}
    if not parts.keys() & {"text", "code"} or not all(isinstance(part, str) for part in parts.values()):
        raise InputError(f"step {number} must have `text`, or `code` and its `output`, each as a string.")
    return Step(**{key: well_formed(part) for key, part in parts.items()})


def _text(cells: dict[str, Any], key: str) -> str:
    value = cells.get(key)
    if is_blank(value) or value is False:
        return ""
    return well_formed(value if isinstance(value, str) else json.dumps(value, default=str)).strip()
