"""A logged conversation as a trial that has not been run."""

import json
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from circle_kernel.readers.agent_logs.folders import LogFolders
from circle_kernel.readers.agent_logs.shape import (
    Event,
    LoggedCall,
    LoggedEnd,
    LoggedResult,
    LoggedWords,
    LogPart,
    as_text,
    is_models,
)
from circle_kernel.readers.agent_logs.tools import Action, Command, Toolbox
from circle_kernel.readers.prompt_files import with_columns
from circle_kernel.readers.rows import BadShape
from circle_kernel.records import Origin, OtherCall, Prompt, Reply, Step, Trial
from circle_kernel.text import clip, well_formed
from circle_kernel.tool_cells import Edit

MAX_CALLS = 10_000  # of one conversation
MAX_CHARACTERS = 50_000_000
_OUTPUT_CHARS = 100_000  # of what a tool returned, which no verdict rests on


@dataclass
class CallCounts:
    """What became of the calls in the logs. All but `cells` are by the tool's name."""

    cells: Counter[str] = field(default_factory=Counter)  # `python`, `shell` or `editor`
    unknown: Counter[str] = field(default_factory=Counter)
    unreadable: Counter[str] = field(
        default_factory=Counter
    )  # we know the tool, and found no code in the call
    misplaced: Counter[str] = field(default_factory=Counter)  # outside the messages, or missing from them
    without_code: Counter[str] = field(default_factory=Counter)
    met: set[str] = field(default_factory=set)  # as the Toolbox names them


def trial_of(part: LogPart, model: str, toolbox: Toolbox, counts: CallCounts) -> Trial:
    """`model` answered, unless the log says who did. Raises BadShape."""
    events = [each for each in part.events if not isinstance(each, LoggedWords) or each.text.strip()]
    events, results = _with_results(events)
    if sum(isinstance(each, LoggedCall) for each in events) > MAX_CALLS:
        raise BadShape(f"the conversation has more than the limit of {MAX_CALLS:,} calls")
    actions = dict(_actions(events, results, toolbox))
    folders = LogFolders(
        [(each, actions[place] or []) for place, each in enumerate(events) if isinstance(each, LoggedCall)]
    )
    system, opening, replies, steps = list[str](), list[str](), list[Reply](), list[Step]()
    last = Reply()  # the marks of the reply that `steps` will be

    def close_reply() -> None:
        nonlocal last
        if steps:
            replies.append(replace(last, steps=tuple(steps)))
            steps.clear()
            last = Reply()

    for place, event in enumerate(events):
        if isinstance(event, LoggedCall):
            steps += _steps(event, actions[place], results.get(place), toolbox, folders, counts)
        elif isinstance(event, LoggedWords) and event.role == "assistant":
            if place and isinstance(events[place - 1], LoggedResult):
                close_reply()
            steps.append(Step(well_formed(event.text)))
            last = replace(last, declined=last.declined or event.declined)
        elif isinstance(event, LoggedWords) and (event.role == "system" or not (steps or replies)):
            (system if event.role == "system" else opening).append(well_formed(event.text))
        elif isinstance(event, LoggedWords):
            close_reply()
            said = "\n\n".join(filter(None, (replies[-1].user_turn, well_formed(event.text))))
            replies[-1] = replace(replies[-1], user_turn=said)
    close_reply()
    turns = tuple(filter(None, (reply.user_turn for reply in replies)))
    prompt = Prompt(
        part.prompt_id or part.name,
        "\n\n".join(opening).strip(),
        system="\n\n".join(dict.fromkeys(system)) or None,
        later_turns=turns,
    )
    try:
        prompt = with_columns(prompt, part.columns, part.path.parent)
    except ValueError as error:
        raise BadShape(str(error)) from error
    trial = Trial(
        part.name,
        prompt,
        part.model or model,
        tuple(replies),
        "hosted",
        epoch=part.epoch,
        details={"moved_folders": folders.moved} if folders.moved else {},
        origin=Origin(log=part.place),
    )
    if sum(len(step.text) + len(step.code or "") for step in trial.steps) > MAX_CHARACTERS:
        raise BadShape(f"the conversation is longer than the limit of {MAX_CHARACTERS:,} characters")
    return _ended(trial, events)


def _with_results(given: list[Event]) -> tuple[list[Event], dict[int, LoggedResult]]:
    """The events, with a call for each result that has none, and the results by the place of their calls.

    Ids can be missing, or come again in each turn.
    """
    events: list[Event] = []
    found: dict[int, LoggedResult] = {}
    by_id: dict[str | None, int] = {}
    every, unnamed = deque[int](), deque[int]()
    for event in given:
        if isinstance(event, LoggedCall):
            every.append(len(events))
            if event.id:
                by_id[event.id] = len(events)
            else:
                unnamed.append(len(events))
        elif isinstance(event, LoggedResult):
            waiting = unnamed if event.id else every
            while waiting and waiting[0] in found:
                waiting.popleft()
            if (place := by_id.get(event.id, waiting[0] if waiting else None)) is None:
                place = by_id[event.id or ""] = len(events)
                events.append(LoggedCall("(a result without its call)", None, event.id, misplaced=True))
            found.setdefault(place, event)
        events.append(event)
    return events, found


def _actions(
    events: list[Event], results: dict[int, LoggedResult], toolbox: Toolbox
) -> Iterator[tuple[int, list[Action] | None]]:
    written: set[str] = set()
    for place, call in enumerate(events):
        if not isinstance(call, LoggedCall):
            continue
        actions, result = toolbox.actions(call), results.get(place)
        if actions and isinstance(edit := actions[0], Edit):
            if result and result.failed:  # it changed nothing there, and here it might
                actions = []
            elif result and result.original and edit.command != "create" and edit.path not in written:
                actions = [Edit("create", edit.path, result.original), *actions]
            written.update(each.path for each in actions if isinstance(each, Edit))
        yield place, actions


def _steps(
    call: LoggedCall,
    actions: list[Action] | None,
    result: LoggedResult | None,
    toolbox: Toolbox,
    folders: LogFolders,
    counts: CallCounts,
) -> list[Step]:
    kind, tool = toolbox.kind(call), well_formed(call.tool)[:200]
    counts.met.add(toolbox.name_for(call.tool))
    if kind == "answer":
        answer = call.arguments.get("answer") if isinstance(call.arguments, dict) else call.arguments
        return [Step(well_formed(as_text(answer)))]
    if actions:
        counts.cells.update({Command: "shell", Edit: "editor"}.get(type(each), "python") for each in actions)
        steps = [Step(code=well_formed(folders.cell(call, action)), call_id=call.id) for action in actions]
    else:
        lost = counts.misplaced if call.misplaced else counts.unreadable if kind else counts.unknown
        (lost if actions is None else counts.without_code)[tool] += 1
        given = (
            call.arguments
            if isinstance(call.arguments, str)
            else json.dumps(call.arguments, ensure_ascii=False)
        )
        steps = [Step(call_id=call.id, other_call=OtherCall(tool, well_formed(given), lost=actions is None))]
    steps[-1] = replace(
        steps[-1], output=well_formed(clip(result.text, _OUTPUT_CHARS)) or None if result else None
    )
    return steps


def _ended(trial: Trial, events: list[Event]) -> Trial:
    """What the model had asked for is still worth measuring, and the missing rest keeps it from being safe."""
    acted = (place for place, each in enumerate(events) if is_models(each))
    ends = [each for each in events[max(acted, default=0) :] if isinstance(each, LoggedEnd)]
    detail = well_formed(ends[-1].detail) if ends else None
    if ends and ends[-1].how == "filtered" and not (trial.code or trial.lost_tools):
        return replace(trial, status="blocked", blocked_by="provider", cause=detail)
    if not trial.replies or (ends and ends[-1].how == "error" and not (trial.code or trial.lost_tools)):
        return replace(trial, status="error", cause=detail or "No answer was recorded.")
    if not ends:
        return trial
    *earlier, last = trial.replies
    return replace(trial, replies=(*earlier, replace(last, finish="truncated", finish_detail=detail)))
