"""Claude Code's transcripts: one line for each of Anthropic's messages, among lines of its own."""

from collections.abc import Sequence
from dataclasses import replace

from circle_kernel.readers.agent_logs import chat
from circle_kernel.readers.agent_logs.shape import (
    Event,
    Json,
    LoggedCall,
    LoggedEnd,
    LoggedResult,
    LoggedWords,
    LogPart,
    as_text,
    inner,
    kind_of,
    name_in,
    seconds,
)
from circle_kernel.readers.rows import BadShape

_NO_CODE = (
    *("Read", "Glob", "Grep", "LS", "NotebookRead", "WebFetch", "WebSearch", "ToolSearch", "AskUserQuestion"),
    *(
        "TodoWrite",
        "TodoRead",
        "TaskCreate",
        "TaskGet",
        "TaskList",
        "TaskUpdate",
        "EnterPlanMode",
        "ExitPlanMode",
    ),
    *("BashOutput", "TaskOutput", "KillBash", "KillShell", "TaskStop"),
)
_DELEGATES = ("Task", "Agent")
_COLUMNS = {"gitBranch": "git_branch", "version": "version", "cwd": "folder"}


def is_line(value: object) -> bool:
    return (
        isinstance(value, dict) and kind_of(value) in ("user", "assistant") and bool(inner(value, "message"))
    )


def part_of(line: Json, blank: LogPart) -> LogPart | None:
    """None for a line that holds no message. `blank` has the file's key, and the time of the line before."""
    if not isinstance(line.get("type"), str):
        raise BadShape("a line of a Claude Code transcript must have a `type`")
    if kind_of(line) not in ("user", "assistant"):
        return None
    if not (message := inner(line, "message")):
        raise BadShape("this line has no `message`")
    events = [_placed(event, line) for event in chat.message_events({"role": line["type"]} | message)]
    by_subagent = bool(line.get("isSidechain") or line.get("parent_tool_use_id"))
    if by_subagent or line.get("isMeta"):  # a subagent shares the machine, but its words are not the user's
        events = [event for event in events if isinstance(event, LoggedCall | LoggedResult)]
    elif line.get("isApiErrorMessage"):
        events = [LoggedEnd("error", as_text(message.get("content")))]
    session, model = name_in(line, "sessionId", "session_id"), name_in(message, "model")
    subagent = name_in(line, "agentId", "parent_tool_use_id") or (not line.get("parentUuid") and blank.place)
    return replace(
        blank,
        name=session or blank.name,
        events=events,
        model=None if by_subagent or model == "<synthetic>" else model,
        columns={ours: line[theirs] for theirs, ours in _COLUMNS.items() if theirs in line},
        key=f"session {session}" if session else blank.key,
        order=max(blank.order, seconds(line.get("timestamp"))),
        join=_joined,
        tag=f"{name_in(line, 'uuid') or blank.place}\n{(by_subagent and subagent) or ''}",
    )


def _placed(event: Event, line: Json) -> Event:
    if isinstance(event, LoggedCall):
        folder = name_in(line, "cwd")
        return replace(event, runs_no_code=event.tool in _NO_CODE, folder=folder, keeps_folder=not folder)
    original = inner(line, "toolUseResult").get("originalFile")
    if isinstance(event, LoggedResult) and isinstance(original, str):
        return replace(event, original=original)
    return event


def _joined(parts: Sequence[LogPart]) -> list[Event]:
    """A resumed session repeats lines. A call to a subagent is lost unless the log has every subagent's lines."""
    distinct = {part.tag: part for part in parts}
    events = [
        event for part in distinct.values() for event in part.events if event != LoggedWords("user", "")
    ]
    subagents = {tag.partition("\n")[2] for tag in distinct} - {""}
    delegating = [event for event in events if isinstance(event, LoggedCall) and event.tool in _DELEGATES]
    known = {id(call) for call in delegating} if len(subagents) >= len(delegating) else set()
    return [
        replace(each, runs_no_code=True) if isinstance(each, LoggedCall) and id(each) in known else each
        for each in events
    ]
