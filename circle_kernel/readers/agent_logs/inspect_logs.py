"""Inspect's logs, through Inspect's own reader."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from circle_kernel.errors import missing_extra
from circle_kernel.readers.agent_logs.shape import (
    Event,
    LoggedCall,
    LoggedEnd,
    LoggedResult,
    LoggedWords,
    LogPart,
    decoded,
    ending,
)
from circle_kernel.readers.entry_points import blamed

if TYPE_CHECKING:
    from inspect_ai.event import Event as InspectEvent
    from inspect_ai.log import EvalSample
    from inspect_ai.model import ChatMessage


def is_log(value: object) -> bool:
    """In Inspect's JSON format."""
    return isinstance(value, dict) and "version" in value and isinstance(value.get("eval"), dict)


def parts_of(path: Path) -> Iterator[LogPart]:
    if not find_spec("inspect_ai"):
        raise missing_extra("inspect", f"Reading {path}")
    from inspect_ai.log import read_eval_log

    with blamed(f"Inspect cannot read {path}"):
        is_archive = path.suffix.lower() == ".eval"
        log = read_eval_log(
            path.absolute(), resolve_attachments=True, format="eval" if is_archive else "json"
        )
    for sample in log.samples or ():
        prompt_id = f"{log.eval.task}/{sample.id}"
        yield LogPart(
            f"{path}, sample {sample.id}",
            path,
            f"{log.eval.model}/{prompt_id}" + f"#{sample.epoch}" * (sample.epoch > 1),
            _events(sample),
            log.eval.model,
            {"inspect_task": log.eval.task, **sample.metadata},
            prompt_id,
            sample.epoch,
        )


def _events(sample: "EvalSample") -> list[Event]:
    events = [event for message in sample.messages for event in _message(message)]
    # A subagent's calls, and those that were compacted away, are only in the transcript.
    places = {each.id: place for place, each in enumerate(events) if isinstance(each, LoggedCall)}
    before: dict[int, list[Event]] = {}
    waiting: list[Event] = []
    seen = set[str | None]()
    for each in (each for event in sample.events for each in _in_transcript(event)):
        if each.id in places:
            before.setdefault(places[each.id], []).extend(waiting)
            waiting = []
        elif isinstance(each, LoggedResult) or each.id not in seen:
            seen.add(each.id)
            waiting.append(each)
    events = [
        each for place, event in enumerate(events) for each in (*before.get(place, ()), event)
    ] + waiting
    if sample.output.choices:
        events += ending(sample.output.stop_reason)
    if sample.limit:
        events.append(LoggedEnd("truncated", f"Inspect's {sample.limit.type} limit"))
    if sample.error:
        events.append(LoggedEnd("error", sample.error.message))
    return events


def _in_transcript(event: "InspectEvent") -> Iterator[LoggedCall | LoggedResult]:
    if event.event == "tool":
        yield from (
            LoggedCall(event.function, event.arguments, event.id),
            LoggedResult(event.id, str(event.result)),
        )
    elif event.event == "model" and event.output.choices and event.role != "grader":
        yield from (
            each for each in _message(event.output.message) if isinstance(each, LoggedCall | LoggedResult)
        )


def _message(message: "ChatMessage") -> Iterator[Event]:
    if message.role == "tool":
        said = message.error.message if message.error else message.text
        yield LoggedResult(message.tool_call_id, said, message.error is not None)
        return
    for part in message.content_list:
        if part.type == "text":
            yield LoggedWords(message.role, part.text, bool(part.refusal))
        elif part.type == "tool_use":  # a provider's own. Only Anthropic's names say more than the type.
            tool = (
                part.name
                if part.tool_type == "mcp_call" or part.name.endswith("_execution")
                else part.tool_type
            )
            yield LoggedCall(
                tool, decoded(part.arguments), part.id, runs_no_code=part.tool_type == "web_search"
            )
            yield LoggedResult(part.id, part.error or part.result)
    if message.role == "assistant":
        yield from (LoggedCall(call.function, call.arguments, call.id) for call in message.tool_calls or ())
