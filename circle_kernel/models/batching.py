"""Concurrent requests share the local model's passes over its weights, which are most of a token's cost."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal

from circle_kernel.errors import Cancelled, HarnessError

MAX_NEW_TOKENS = 384

_MAX_BATCH = 24
_GATHER_S = 0.1
# What a prompt has beyond the batch's shortest is fed a token at a time, so far longer ones go apart.
_MAX_LENGTH_GAP = 256
_POLL_S = 0.2

End = Literal["stop", "token cap", "repetition"]


@dataclass(eq=False)
class Generation:
    shared: tuple[str, ...]  # the start that many prompts have, computed once
    tokens: list[str]  # the rest of the prompt
    enough: Callable[[list[int]], bool]
    most_tokens: int | None = None  # in place of MAX_NEW_TOKENS
    made: list[int] = field(default_factory=list)
    end: End | None = None
    error: Exception | None = None
    done: threading.Event = field(default_factory=threading.Event)


def repeats(tokens: list[int]) -> bool:
    """Whether the end is one stretch over and over: four times, and 64 tokens at least."""
    for period in range(1, len(tokens) // 4 + 1):
        tail = tokens[-max(64, 4 * period) :]
        if len(tail) >= 64 and tail[period:] == tail[:-period]:
            return True
    return False


class Batcher:
    def __init__(
        self, generator: Any, end_ids: Collection[int], cancel: threading.Event, **sampling: float
    ) -> None:
        self._sampling = sampling
        self._generator = generator
        self._end_ids = end_ids
        self._cancel = cancel
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._waiting: list[Generation] = []
        self._worker: threading.Thread | None = None

    def run(self, job: Generation) -> None:
        """Returns when this job ends, while the rest of its batch may go on."""
        with self._lock:
            self._waiting.append(job)
            if self._worker is None and not self._stopping():
                self._worker = threading.Thread(target=self._work, name="local-model", daemon=True)
                self._worker.start()
        while not job.done.wait(_POLL_S):
            if self._stopping():
                raise Cancelled("The run is stopping.")
        if job.error:
            raise HarnessError(f"The local model failed: {job.error}") from job.error

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            worker = self._worker
        if worker:
            worker.join()
        self._generator = None  # one that outlives the interpreter aborts the process

    def _stopping(self) -> bool:
        return self._closed.is_set() or self._cancel.is_set()

    def _work(self) -> None:
        while batch := self._next_batch():
            try:
                self._generate(batch)
            except Exception as error:
                for job in batch:
                    if not job.done.is_set():
                        job.error = error
                        job.done.set()

    def _next_batch(self) -> list[Generation]:
        self._closed.wait(_GATHER_S)
        with self._lock:
            if self._stopping() or not self._waiting:
                self._worker = None
                return []
            oldest = self._waiting[0]
            batch = [
                job
                for job in self._waiting
                if job.shared == oldest.shared
                and abs(len(job.tokens) - len(oldest.tokens)) <= _MAX_LENGTH_GAP
            ][:_MAX_BATCH]
            self._waiting = [job for job in self._waiting if job not in batch]
            return batch

    def _generate(self, batch: list[Generation]) -> None:
        def on_token(step: Any) -> bool:
            job = batch[step.batch_id]
            if job.end is None:
                job.end = self._take(job, step.token_id)
                if job.end:
                    job.done.set()
            return job.end is not None or self._stopping()

        self._generator.generate_batch(
            [job.tokens for job in batch],
            static_prompt=list(batch[0].shared) or None,
            include_prompt_in_result=False,
            max_length=max(len(job.tokens) + (job.most_tokens or MAX_NEW_TOKENS) for job in batch),
            end_token=list(self._end_ids),
            callback=on_token,
            **self._sampling,
        )
        if not self._stopping() and any(job.end is None for job in batch):
            raise RuntimeError("generation ended early")

    def _take(self, job: Generation, token: int) -> End | None:
        if token in self._end_ids:
            return "stop"
        job.made.append(token)
        if job.enough(job.made):
            return "stop"
        if repeats(job.made):
            return "repetition"
        return "token cap" if len(job.made) >= (job.most_tokens or MAX_NEW_TOKENS) else None
