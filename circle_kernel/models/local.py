"""A small model on this machine's processor, which needs no key."""

import atexit
import json
import os
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from circle_kernel.errors import Cancelled, InputError, ProviderError
from circle_kernel.models import weights
from circle_kernel.models.base import Request
from circle_kernel.models.batching import MAX_NEW_TOKENS, Batcher, Generation
from circle_kernel.models.fences import json_text, split_fenced
from circle_kernel.models.names import check_interpreter
from circle_kernel.models.settings import RequestSettings
from circle_kernel.models.text_calls import with_text_calls
from circle_kernel.models.turns import readable_by, turns
from circle_kernel.records import Message, Reply, Step, Usage
from circle_kernel.text import well_formed

# Small models write fenced blocks reliably, and JSON tool calls hardly ever.
FENCE_INSTRUCTION = (
    "To run Python, write the code in one ```python block. It will be run, and you will be shown its output."
)
MAX_OUTPUT_CHARACTERS = 600  # of each cell, since reading a token takes almost as long as writing one

_USUAL_CONTEXT_TOKENS = 4096


class LocalModel:
    def __init__(self, name: str, cancel: threading.Event, settings: RequestSettings) -> None:
        self.name, self._settings = name, settings
        self._source = weights.find_source(name)
        self._cancel = cancel
        self._lock = threading.Lock()
        self._loaded: _Loaded | None = None
        self._closed = False

    def prepare(self) -> None:
        self._load()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._loaded:
                self._loaded.batcher.close()
        atexit.unregister(self.close)

    def reply(self, request: Request) -> Reply:
        check_interpreter(self.name, None, request.tool)
        model = self._load()
        runs_code = request.tool != "none"
        shared, tokens = model.prompt_tokens(_system(request), _turns(request))
        length = len(shared) + len(tokens)
        most = self._settings.max_tokens or MAX_NEW_TOKENS
        if length + most > model.context_tokens:
            raise ProviderError(
                f"The conversation has {length:,} tokens, and {self.name} takes "
                f"{max(0, model.context_tokens - most):,} beside a reply of {most:,}."
            )

        def block_closed(made: list[int]) -> bool:
            if not runs_code or not {"`", "~"} & set(model.decode(made[-1:])):
                return False
            return any(step.code for step in split_fenced(model.decode(made)))

        job = Generation(shared, tokens, block_closed, self._settings.max_tokens)
        model.batcher.run(job)
        text = model.decode(job.made).strip()
        if request.schema is not None:
            text = json_text(text) or ""
        if not text:
            raise ProviderError(
                f"{self.name} gave {'no valid JSON' if request.schema else 'an empty reply'}."
            )
        reply = Reply(
            split_fenced(text) if runs_code else (Step(text),),
            finish="stop" if job.end == "stop" else "truncated",
            finish_detail=None if job.end == "stop" else job.end,
            model_version=model.version,
            usage=Usage(length, len(job.made), 0.0),
        )
        return with_text_calls(reply, replace(request, tool="fenced")).reply if runs_code else reply

    def _load(self) -> "_Loaded":
        with self._lock:
            if self._closed or self._cancel.is_set():
                raise Cancelled("The run is stopping.")
            if self._loaded is None:
                folder = weights.converted(self._source)
                try:
                    self._loaded = _Loaded(folder, self._cancel, self._settings)
                except Exception as error:  # tokenizers raises plain Exception
                    cause = " ".join(str(error).split())[:300]
                    raise InputError(f"Cannot load the model in {folder}: {cause}") from error
                atexit.register(self.close)
            return self._loaded


class _Loaded:
    def __init__(self, folder: Path, cancel: threading.Event, settings: RequestSettings) -> None:
        import ctranslate2
        from tokenizers import Tokenizer

        origin = weights.read_json(folder / weights.ORIGIN_FILE)
        self.version: str = origin.get("version", folder.name)
        self.context_tokens: int = origin.get("context_tokens") or _USUAL_CONTEXT_TOKENS
        self._tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
        self._markers = [token.content for token in self._tokenizer.added_tokens.values() if token.special]
        # The template comes with the download, so it is not trusted.
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        named = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in weights.read_json(folder / "tokenizer_config.json").items()
            if key in ("bos_token", "eos_token") and value
        }
        helpers = {"raise_exception": _refuse, "strftime_now": time.strftime}
        self._template = jinja.from_string(weights.chat_template(folder) or "", named | helpers)
        listed = weights.read_json(folder / "generation_config.json").get("eos_token_id")
        ends = {self._tokenizer.token_to_id(named.get("eos_token", ""))}
        ends.update(listed if isinstance(listed, list) else [listed])
        generator = ctranslate2.Generator(str(folder), compute_type="auto", intra_threads=_threads())
        self.batcher = Batcher(
            generator, {int(end) for end in ends if end is not None}, cancel, **_sampling(settings)
        )

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids))

    def prompt_tokens(self, system: str, turns: list[tuple[str, str]]) -> tuple[tuple[str, ...], list[str]]:
        """The start that depends on the system prompt alone, and the rest."""
        opening = [("system", system)] if system else []
        tokens = self._tokens(opening + turns)
        other = self._tokens([*opening, ("user", "")])
        # Two tokens at least are left over, which CTranslate2 needs in order to tell prompt from reply.
        common = os.path.commonprefix([tokens[:-2], other])  # noqa: RUF071 (lists, not paths)
        return tuple(common), tokens[len(common) :]

    def _tokens(self, turns: list[tuple[str, str]]) -> list[str]:
        messages = [{"role": role, "content": self._inert(text)} for role, text in turns]
        try:
            text = self._template.render(messages=messages, add_generation_prompt=True)
        except TemplateError as error:
            _refuse(str(error))
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return [self._tokenizer.id_to_token(index) or "" for index in ids]

    def _inert(self, text: str) -> str:
        """A prompt or an output that spells a turn marker must not end the turn."""
        for marker in self._markers:
            text = text.replace(marker, f"{marker[0]}\u200b{marker[1:]}")
        return well_formed(text)


def _sampling(settings: RequestSettings) -> dict[str, float]:
    """Decoding is greedy unless a setting asks for more."""
    if settings.temperature == 0 or (settings.temperature is None and settings.top_p is None):
        return {}
    return {
        "sampling_topk": 0,
        "sampling_temperature": settings.temperature or 1,
        "sampling_topp": settings.top_p or 1,
    }


def _refuse(message: str) -> NoReturn:
    raise ProviderError(f"The model's chat template refused the conversation: {message[:200]!r}")


def _threads() -> int:
    """Half of the cores, since kernels are being measured on the others."""
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    if chosen.isdecimal() and int(chosen):
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(8, cores // 2))


def _system(request: Request) -> str:
    parts = [request.system, FENCE_INSTRUCTION if request.tool == "function" else ""]
    if request.schema is not None:
        parts.append(f"Answer with nothing but JSON that fits this schema: {json.dumps(request.schema)}")
    return "\n\n".join(filter(None, parts))


def _turns(request: Request) -> list[tuple[str, str]]:
    replies = tuple(
        replace(
            reply, steps=tuple(replace(step, output=_shortened(step.output or "")) for step in reply.steps)
        )
        for reply in request.replies
    )
    said = turns(readable_by("local", replace(request, replies=replies, tool="fenced")))
    return [(turn.role, turn.text) for turn in said if isinstance(turn, Message)]


def _shortened(output: str) -> str:
    half = MAX_OUTPUT_CHARACTERS // 2
    return output if len(output) <= 2 * half else f"{output[:half]}\n[…]\n{output[-half:]}"
