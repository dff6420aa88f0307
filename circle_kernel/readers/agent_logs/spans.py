"""OpenTelemetry's spans, as OTLP's JSON or as the console exporter writes them. A trace is a conversation."""

import base64
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from circle_kernel.readers.agent_logs.blocks import content_events
from circle_kernel.readers.agent_logs.exchanges import message_events
from circle_kernel.readers.agent_logs.shape import (
    Event,
    Json,
    LoggedCall,
    LoggedEnd,
    LoggedResult,
    LogPart,
    as_text,
    decoded,
    ending,
    first,
    inner,
    name_in,
    objects,
    seconds,
)
from circle_kernel.readers.rows import BadShape

# After the conventions' own names come those of OpenInference, Pydantic AI and the AI SDK.
_TOOL = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
_ARGUMENTS = ("gen_ai.tool.call.arguments", "input.value", "tool_arguments", "ai.toolCall.args")
_RESULT = ("gen_ai.tool.call.result", "output.value", "tool_response", "ai.toolCall.result")
_NO_COLUMNS = ("gen_ai.", "telemetry.", "llm.", "ai.", "tool.", "tool_", "input.", "output.", "http.", "url.")


def is_spans(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    traced = "trace_id" in inner(value, "context") or not value.keys().isdisjoint(("traceId", "trace_id"))
    is_span = "attributes" in value and (traced or any(key in _attributes(value) for key in _TOOL))
    return is_span or not value.keys().isdisjoint(("resourceSpans", "resource_spans"))


def parts_of(value: Any, blank: LogPart) -> Iterator[LogPart]:
    """Spans that say nothing of a model or a tool give only their columns."""
    if not is_spans(value) and "context" not in inner(value):
        raise BadShape("this is no span, though others in the file are")
    if (batches := first(value, "resourceSpans", "resource_spans")) is None:
        yield from _span(value, _attributes(inner(value, "resource")), blank)
    for batch in objects(batches, "resourceSpans"):
        shared = _attributes(inner(batch, "resource"))
        for scope in objects(first(batch, "scopeSpans", "scope_spans"), "scopeSpans"):
            for span in objects(scope.get("spans"), "spans"):
                yield from _span(span, shared, blank)


def _span(span: Json, shared: Json, blank: LogPart) -> Iterator[LogPart]:
    facts = _attributes(span)
    for event in objects(span.get("events"), "events"):  # content can be kept apart from the span
        facts = {key: value for key, value in _attributes(event).items() if key.startswith("gen_ai.")} | facts
    trace = _id(span, "trace_id", "traceId")
    start, end = (
        seconds(first(span, f"{side}_time", f"{side}TimeUnixNano", f"{side}_time_unix_nano"))
        for side in ("start", "end")
    )
    part = replace(
        blank,
        name=trace or blank.name,
        model=name_in(facts, "gen_ai.request.model", "gen_ai.response.model"),
        columns={key: value for key, value in (shared | facts).items() if not key.startswith(_NO_COLUMNS)},
        key=f"trace {trace}" if trace else blank.key,
        order=start,
        join=_joined,
    )
    if conversation := name_in(facts, "gen_ai.conversation.id"):  # it can go over many traces
        part = replace(part, name=conversation, reply_id=f"conversation {conversation}")
    operation, _, named = str(span.get("name")).partition(" ")
    if any(key in facts for key in _TOOL) or "execute_tool" in (
        operation,
        facts.get("gen_ai.operation.name"),
    ):
        own_id = _id(span, "span_id", "spanId") or f"{blank.place} {id(span)}"
        call_id = name_in(facts, "gen_ai.tool.call.id")
        call = LoggedCall(
            name_in(facts, *_TOOL) or named or "(unnamed)", decoded(first(facts, *_ARGUMENTS)), call_id
        )
        yield replace(part, events=[call, LoggedResult(call_id, as_text(first(facts, *_RESULT)))], tag=own_id)
    elif any(key.startswith(("gen_ai.", "llm.", "ai.")) for key in facts):
        system = content_events(decoded(facts.get("gen_ai.system_instructions")), "system")
        yield replace(part, events=[*system, *_messages(facts, "gen_ai.input.messages")])
        answer = list(_messages(facts, "gen_ai.output.messages"))
        status = inner(span, "status")
        if str(first(status, "code", "status_code")) in ("2", "ERROR", "STATUS_CODE_ERROR"):
            answer.append(
                LoggedEnd("error", as_text(first(status, "message", "description")) or "The span failed.")
            )
        yield replace(part, events=answer, order=max(start, end))
    else:
        yield replace(part, incidental=True)


def _messages(facts: Json, key: str) -> Iterator[Event]:
    if isinstance(found := decoded(facts.get(key)), str):
        raise BadShape(
            f"`{key}` is not JSON. The exporter may have cut it at its limit on an attribute's length"
        )
    for message in objects(list(map(decoded, found)) if isinstance(found, list) else found, key):
        yield from message_events(message)
        yield from ending(message.get("finish_reason"))


def _joined(parts: Sequence[LogPart]) -> list[Event]:
    """A call is in the model's reply as well as in its own span. The span stands, unless it lacks the arguments.

    Only the span of a tool has a `tag`, which is its id. Two exporters may have written it.
    """
    parts = list({(part.tag, repr(part.events)) if part.tag else id(part): part for part in parts}.values())
    parts = list(_without_repeats(parts))
    asked: dict[object, deque[LoggedCall]] = {}
    for call in (
        each for part in parts if not part.tag for each in part.events if isinstance(each, LoggedCall)
    ):
        for mark in (call.id, call.tool, (call.tool, as_text([call.arguments]))):
            asked.setdefault(mark, deque()).append(call)
    matched, left_out = set[int](), set[int]()
    for part in parts:
        if part.tag and isinstance(own := part.events[0], LoggedCall):
            marks = (own.id, (own.tool, as_text([own.arguments])) if own.arguments else own.tool)
            twins = (
                each
                for mark in filter(None, marks)
                for each in _taken(asked.get(mark))
                if id(each) not in matched
            )
            if twin := next(twins, None):
                matched.add(id(twin))
                left_out.update([id(twin)] if own.arguments else map(id, part.events))
    answered = {
        each.id
        for part in parts
        for each in part.events
        if isinstance(each, LoggedCall) and id(each) in left_out
    }
    return [
        event
        for part in parts
        for event in part.events
        if id(event) not in left_out
        and not (isinstance(event, LoggedResult) and not part.tag and event.id in answered)
    ]


def _taken(calls: deque[LoggedCall] | None) -> Iterator[LoggedCall]:
    while calls:
        yield calls.popleft()


def _without_repeats(parts: Sequence[LogPart]) -> Iterator[LogPart]:
    """Each request repeats the messages before it."""
    seen = Counter[str]()
    for part in parts:
        here, events = Counter[str](), []
        for event in part.events:
            here[key := repr(event)] += 1
            events += [event] * bool(part.tag or here[key] > seen[key] or isinstance(event, LoggedEnd))
        seen |= here if not part.tag else Counter()
        yield replace(part, events=events)


def _id(span: Json, *keys: str) -> str | None:
    found = name_in(inner(span, "context") | span, *keys)
    if found and re.fullmatch(r"[A-Za-z0-9+/]{22}==|[A-Za-z0-9+/]{11}=", found):  # as Protobuf writes JSON
        return base64.b64decode(found).hex()
    return found and found.removeprefix("0x")


def _attributes(owner: Json) -> Json:
    found = owner.get("attributes")
    return found if isinstance(found, dict) else _pairs(found)


def _pairs(pairs: object) -> Json:
    return {str(pair.get("key")): _value(inner(pair, "value")) for pair in objects(pairs, "attributes")}


def _value(typed: Json) -> Any:
    kind, value = next(iter(typed.items()), ("", None))
    if kind.startswith("array"):
        return list(map(_value, objects(inner(value).get("values"), "values")))
    return _pairs(inner(value).get("values")) if kind.startswith("kvlist") else value
