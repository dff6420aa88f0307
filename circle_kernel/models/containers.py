"""A hosted interpreter's container: later turns go on in it, or in a new one once it has expired."""

import re
from collections.abc import Callable
from dataclasses import replace

from circle_kernel.models.base import Request
from circle_kernel.models.turns import closed_record
from circle_kernel.models.wire import Attempt
from circle_kernel.records import Usage

EXPIRED = "(The code interpreter has expired and was started afresh. Its variables and files are gone.)"
_GONE = re.compile(
    r"container\b.{0,120}(expired|not found)|container_expired|expected container_id", re.IGNORECASE
)
_AFTER_EXPIRY = "after_expiry"  # marks the first reply that had a new container


def container_of(request: Request) -> str | None:
    named = (closed_record(reply).get("container") for reply in reversed(request.replies))
    return next(filter(None, named), None) if request.tool == "hosted" else None


def in_live_container(send: Callable[[Request], Attempt], request: Request) -> Attempt:
    """A resume can come long after its container has expired, and the provider then refuses every mention of it."""
    for count, reply in enumerate(request.replies):
        if closed_record(reply).get(_AFTER_EXPIRY):
            request = _expired_after(count, request)
    attempt = send(request)
    # With tokens spent, code may have run, and asking again would run it again.
    refused = attempt.fault and _GONE.search(str(attempt.fault)) and attempt.reply.usage == Usage()
    if not (refused and container_of(request)):
        return attempt
    attempt = send(_expired_after(len(request.replies), request))
    record = {"closed": None, **closed_record(attempt.reply), _AFTER_EXPIRY: True}
    return replace(attempt, reply=replace(attempt.reply, raw=record))


def _expired_after(count: int, request: Request) -> Request:
    """Those replies go back as text, with their outputs. The model is told, or its next error would not be its own."""
    replies = [
        replace(reply, raw=None) if index < count and closed_record(reply).get("container") else reply
        for index, reply in enumerate(request.replies)
    ]
    last = replies[count - 1]
    replies[count - 1] = replace(last, user_turn="\n\n".join(filter(None, (EXPIRED, last.user_turn))))
    return replace(request, replies=tuple(replies))
