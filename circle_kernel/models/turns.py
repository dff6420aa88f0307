"""A stored conversation as it goes back to a provider.

`Reply.raw` has one of three forms. A reply with function calls keeps the provider's own message. A reply whose
calls came as text keeps that text. Any other keeps a `closed` record, if it has more than its steps can hold.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from circle_kernel.models.base import Request
from circle_kernel.models.fences import join_fenced, output_message
from circle_kernel.models.wire import Json, calls
from circle_kernel.records import Message, Reply, Step


@dataclass(frozen=True)
class Native:
    """A reply in the provider's own form."""

    content: Any
    waiting: tuple[Step, ...] = ()  # its function calls, whose results must follow


def closed(content: Any, container: str | None = None) -> Json | None:
    """`raw` for a reply that waits for no function's result. `container` is where its hosted code ran."""
    return {"closed": content or None, "container": container} if content or container else None


def closed_record(reply: Reply) -> Json:
    return reply.raw if isinstance(reply.raw, dict) and "closed" in reply.raw else {}


def as_words(reply: Reply) -> Reply:
    """So that its steps go back, and not the provider's own form. Its container stays."""
    record = closed_record(reply)
    return replace(reply, raw=record | {"closed": None} if record.get("container") else None)


def written_by(provider: str, reply: Reply) -> Reply:
    return replace(reply, raw=reply.raw | {"provider": provider}) if closed_record(reply) else reply


def readable_by(provider: str, request: Request) -> Request:
    """A conversation can go on with another provider, which gets only the steps of the first one's replies."""
    replies = (
        reply if closed_record(reply).get("provider", provider) == provider else replace(reply, raw=None)
        for reply in request.replies
    )
    return replace(request, replies=tuple(replies))


def turns(request: Request) -> Iterator[Message | Native]:
    """The conversation in order."""
    yield from request.history
    yield Message("user", request.prompt)
    for reply in request.replies:
        yield (turn := _turn(reply, request))
        outputs = None
        if not (isinstance(turn, Native) and turn.waiting):
            ran = calls(reply) and request.tool != "hosted"
            outputs = output_message(reply) if ran or not reply.user_turn else None
        if outputs or reply.user_turn:
            yield Message("user", "\n\n".join(filter(None, (outputs, reply.user_turn))))


def messages(request: Request, native: Callable[[Native], Iterable[Json]]) -> Iterator[Json]:
    """The turns as most APIs take them. `native` gives those of a reply in the API's own form."""
    for turn in turns(request):
        yield from native(turn) if isinstance(turn, Native) else [{"role": turn.role, "content": turn.text}]


def _turn(reply: Reply, request: Request) -> Message | Native:
    if isinstance(reply.raw, str):
        return Message("assistant", reply.raw)
    if record := closed_record(reply):
        if record["closed"] and any(step.text or step.code for step in reply.steps):
            return Native(record["closed"])
    elif request.tool == "function" and calls(reply) and reply.raw:
        return Native(reply.raw, tuple(calls(reply)))
    steps = reply.steps
    if request.tool == "hosted":  # the outputs were part of the reply, so no message of the user's has them
        steps = tuple(part for step in steps for part in _with_output(step))
    return Message("assistant", join_fenced(Reply(steps)) or "(no reply)")


def _with_output(step: Step) -> tuple[Step, ...]:
    return (step,) if step.code is None else (step, Step(output_message(Reply((step,)))))
