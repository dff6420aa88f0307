"""Putting parts together into conversations. They wait on disk, so that memory holds only where each is."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from circle_kernel.errors import InputError
from circle_kernel.readers.agent_logs.shape import LoggedCall, LoggedEnd, LoggedWords, LogPart, is_models
from circle_kernel.readers.spool import Spool

MAX_CONVERSATIONS = 1_000_000


class Conversations:
    def __init__(self, spool: Spool[LogPart]) -> None:
        self.repeated = 0  # requests that a later request holds whole, with their replies
        self.incidental = 0  # traces with no span of a model or a tool
        self._spool = spool
        self._places: dict[object, list[int]] = {}  # by key
        self._links: dict[object, object] = {}  # a key, to another of the same conversation
        # Where a request and its reply left their conversation, and whether that was at a call.
        self._states: dict[object, tuple[bytes, bool]] = {}
        self._passed: set[bytes] = set()  # the states that some request holds
        self._continued = Counter[
            bytes
        ]()  # and the last of each request, which stands for one earlier request

    def add(self, parts: Iterable[LogPart]) -> None:
        for part in parts:
            place = self._spool.add(part)
            key: object = part.key or place
            self._places.setdefault(key, []).append(place)
            if len(self._places) > MAX_CONVERSATIONS:
                raise InputError(
                    f"{part.place}: that is more than the limit of {MAX_CONVERSATIONS:,} conversations."
                )
            if part.continues:
                self._link(key, ("reply", part.continues))
            # A reply's id can come twice, and then joins nothing. A conversation's is meant to.
            if part.reply_id and (part.key or ("known", part.reply_id) not in self._links):
                self._links["known", part.reply_id] = key
                self._link(key, ("reply", part.reply_id))
            if part.asked is not None and not (part.key or part.continues):
                states = list(_states(part))
                acts = [place for place, event in enumerate(part.events, start=1) if is_models(event)]
                if (
                    acts and acts[-1] > part.asked
                ):  # a failed request may be the last word on its conversation
                    self._states[key] = states[-1], isinstance(part.events[acts[-1] - 1], LoggedCall)
                self._passed.update(earlier := [states[place] for place in acts if place <= part.asked])
                self._continued.update(earlier[-1:])

    def __iter__(self) -> Iterator[LogPart]:
        """Each conversation as one part, in the order in which they began."""
        groups: dict[object, list[object]] = {}
        for key in self._places:
            groups.setdefault(self._root(key), []).append(key)
        for keys in groups.values():
            if len(keys) == 1 and self._is_continued(keys[0]):
                self.repeated += 1
                continue
            parts = sorted(
                (self._spool.get(place) for key in keys for place in self._places[key]),
                key=lambda part: part.order,
            )
            if all(part.incidental for part in parts):
                self.incidental += 1
            else:
                yield _whole(parts)

    def _is_continued(self, key: object) -> bool:
        """Many users can get the same answer to the same words, and only some go on."""
        state, at_a_call = self._states.get(key, (b"", False))
        self._continued[state] -= 1
        return self._continued[state] >= 0 or (at_a_call and state in self._passed)

    def _root(self, key: object) -> object:
        path = []
        while key in self._links:
            path.append(key)
            key = self._links[key]
        self._links.update(dict.fromkeys(path, key))
        return key

    def _link(self, key: object, other: object) -> None:
        if (root := self._root(key)) != (other := self._root(other)):
            self._links[root] = other


def _whole(parts: list[LogPart]) -> LogPart:
    """The first part that says a thing decides it."""
    parts, missing = _chained(parts)
    events = parts[0].join(parts)
    if missing:
        events.append(LoggedEnd("truncated", f"the log lacks the earlier reply {missing}"))
    named = next((part for part in parts if part.reply_id), parts[0])
    return replace(
        parts[0],
        name=named.name,
        events=events,
        model=next(filter(None, (part.model for part in parts)), None),
        columns={
            key: value for part in reversed(parts) for key, value in part.columns.items() if value is not None
        },
    )


def _chained(parts: list[LogPart]) -> tuple[list[LogPart], str | None]:
    """Each reply after the one that it continues, and the id of one that is continued and is not there."""
    following: dict[str | None, list[LogPart]] = {}
    known = {part.reply_id for part in parts}
    for part in parts:
        following.setdefault(part.continues if part.continues in known else None, []).append(part)
    ordered = following.pop(None, [])
    for part in ordered:
        ordered += following.pop(part.reply_id, ())
    ordered += (part for circle in following.values() for part in circle)
    return ordered, next(
        (part.continues for part in parts if part.continues and part.continues not in known), None
    )


def _states(part: LogPart) -> Iterator[bytes]:
    """A digest of the conversation before each event, and after the last. A reply comes back with its own blanks.

    Where it has an id, its system prompt may change, as one with the time in it does.
    """
    digest = hashlib.blake2b(ascii(part.conversation).encode(), digest_size=12)
    yield digest.digest()
    for event in part.events:
        if isinstance(event, LoggedCall):
            digest.update(
                json.dumps([event.tool, event.arguments, event.id], sort_keys=True, default=str).encode()
            )
        elif isinstance(event, LoggedWords) and not (event.role == "system" and part.conversation):
            digest.update("".join(event.text.split()).encode(errors="replace"))
        yield digest.digest()
