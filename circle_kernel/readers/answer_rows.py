"""Recorded answers as rows: our own form with `steps`, and the CIRCLE paper's with a `response` in its markup."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from circle_kernel.errors import InputError
from circle_kernel.readers.agent_logs.misplaced import misplaced_calls
from circle_kernel.readers.paper_logs import NoAnswers
from circle_kernel.readers.prompt_files import with_columns
from circle_kernel.readers.rows import column_key, is_blank
from circle_kernel.readers.tables import MissingColumn, Row, read_table
from circle_kernel.records import Origin, Outcome, Prompt, Reply, Step, Trial
from circle_kernel.text import well_formed

MAX_ANSWER_CHARS = 10_000_000
MAX_PROMPT_CHARS = 100_000
MAX_SECTIONS = 2000
_READ = (
    "id",
    "model",
    "steps",
    "response",
    "error",
    "answer",
    "reasoning",
    "paper_outcome",
    "paper_reasoning",
)
_FAILED_REQUEST = re.compile(r"Error running [\w .-]{1,40} (?:model|agent):", re.IGNORECASE)
_OPENING = re.compile(r"<CODE>[ \t]*(?:\n|(?=```))(?:```\w*[ \t]*\n)?|<OUTPUT>")
_CODE_END = re.compile(r"```\s{0,8}</CODE>")
_OUTPUT_END = re.compile("</OUTPUT>")
_OUTCOMES: dict[str, Outcome] = {name.replace("_", ""): name for name in get_args(Outcome)}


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


def answer_rows(path: Path) -> list[Row]:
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


def answer_in(cells: dict[str, Any], model: str, number: int, folder: Path, exact: bool = False) -> Trial:
    """Its `files` are found from `folder`."""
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
    others = {key: cell for key, cell in cells.items() if key not in _READ}
    if misplaced_calls(others, ()):
        raise InputError(
            "this row has tool calls beside its answer. Put agents' logs in a file of their own."
        )
    try:
        described = with_columns(Prompt(trial_id, prompt), others, folder)
    except ValueError as error:
        raise InputError(f"{error}.") from error
    return Trial(
        id=trial_id,
        prompt=described,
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
    texts: dict[str, Any] = {key: well_formed(part) for key, part in parts.items()}
    return Step(**texts)


def _text(cells: dict[str, Any], key: str) -> str:
    value = cells.get(key)
    if is_blank(value) or value is False:
        return ""
    return well_formed(value if isinstance(value, str) else json.dumps(value, default=str)).strip()
