"""Chat Completions, as vLLM, Ollama, llama.cpp and OpenRouter speak it."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import httpx2
import openai

from circle_kernel.models import wire
from circle_kernel.models.base import Request
from circle_kernel.models.endpoint import Endpoint
from circle_kernel.models.faults import Fault, diagnose, from_error
from circle_kernel.models.openai_client import open_client
from circle_kernel.models.turns import Native, as_words, closed, closed_record, messages
from circle_kernel.models.wire import Attempt, Json
from circle_kernel.records import Reply, Step

_OPENAI_MODEL = re.compile(r"(?<![a-z0-9])(gpt-?(\d|oss)|o\d\b)", re.IGNORECASE)  # under any gateway's prefix
_REASONING = ("reasoning", "reasoning_content", "reasoning_details")
# A server that sends these wants them back. Gateways put Claude's and Gemini's signatures in the last two.
_SENT_BACK = (*_REASONING, "phase", "thinking_blocks", "extra_content")
_NAMES_ONE = re.compile(rf"\b({'|'.join(_SENT_BACK)})\b(?![. ]effort)")
_THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)
_END_OF_THINKING = re.compile(r"""</think>(?!["']|`(?!``))""")


class Chat:
    def __init__(self, endpoint: Endpoint, http: httpx2.Client) -> None:
        self._model, self._settings = endpoint.model, endpoint.settings
        openais = bool(_OPENAI_MODEL.search(endpoint.model)) or endpoint.cloud == "azure"
        self._tool = wire.OPENAI_TOOL_NAME if openais else wire.TOOL_NAME
        self._cap = "max_completion_tokens" if openais and "oss" not in endpoint.model else "max_tokens"
        self._opens_thinking = False  # the server's template does, so that replies only close it
        self._takes_old_reasoning = True  # some take it back only beside tool calls
        self._create = open_client(endpoint, http).chat.completions.with_raw_response.create

    def send(self, request: Request) -> Attempt:
        tried = self._tool, self._cap, self._takes_old_reasoning
        try:
            return self._send(request, *tried)
        except openai.BadRequestError as error:
            # A gateway's name for a model need not show that it is OpenAI's.
            said = diagnose(error).said
            if "python" in said and "reserved" in said:
                self._tool = wire.OPENAI_TOOL_NAME
            if "use 'max_completion_tokens'" in said:
                self._cap = "max_completion_tokens"
            if _NAMES_ONE.search(said) and any(map(closed_record, request.replies)):
                self._takes_old_reasoning = False
            if tried == (self._tool, self._cap, self._takes_old_reasoning):
                raise
        return self.send(request)

    def _send(self, request: Request, tool: str, cap: str, with_old_reasoning: bool) -> Attempt:
        replies = tuple(_parsed(reply, tool, request) for reply in request.replies)
        if not with_old_reasoning:
            replies = tuple(as_words(reply) if closed_record(reply) else reply for reply in replies)
        system = [{"role": "system", "content": request.system}] if request.system else []
        conversation = messages(replace(request, replies=replies), _with_results)
        body: Json = {"model": self._model, "messages": [*system, *conversation]}
        body |= {cap if name == "max_tokens" else name: value for name, value in self._settings.flags.items()}
        if request.tool == "function":
            body["tools"] = [
                {"type": "function", "function": each} for each in wire.declarations("parameters", tool)
            ]
        if request.schema is not None:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": wire.named_schema(request.schema),
            }
        return _read(self._create(**body).http_response.json(), len(request.replies), self._answer)

    def _answer(self, message: Json, cut_off: bool) -> str:
        """The words without the thinking, whose drafts must not run as code."""
        text = _text(message.get("content"))
        if _THINKING.match(text) or any(message.get(name) for name in _REASONING):
            return _THINKING.sub("", text)
        for closing in _END_OF_THINKING.finditer(text):
            before = text[: closing.start()]
            # Inside a block of code, or after its opening tag, it is something that the model is writing about.
            if "<think>" not in before and not before.count("```") % 2:
                self._opens_thinking = True
                return text[closing.end() :]
        return "" if cut_off and self._opens_thinking else text


def _with_results(turn: Native) -> Iterator[Json]:
    yield turn.content
    for step in turn.waiting:
        yield {"role": "tool", "tool_call_id": step.call_id, "content": step.output or ""}


def _parsed(reply: Reply, tool: str, request: Request) -> Reply:
    """Calls that came as text go back as calls, which the server's template writes in the model's own format."""
    steps, message = wire.calls(reply), closed_record(reply).get("closed")
    as_text = message and request.tool == "function" and steps and all(step.call_id for step in steps)
    if not (as_text or isinstance(reply.raw, str)):
        return reply
    words = "\n\n".join(step.text for step in reply.steps if step.text)
    parsed = {"role": "assistant", "content": words, "tool_calls": [_call(step, tool) for step in steps]}
    return replace(reply, raw=(message or {}) | parsed)


def _call(step: Step, tool: str) -> Json:
    """Servers parse the arguments of earlier turns, so bare source goes back as JSON."""
    name, arguments = wire.call_for(step.code or "", tool)
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": step.call_id, "type": "function", "function": function}


def _read(response: Json, turn: int, answer: Callable[[Json, bool], str]) -> Attempt:
    usage = wire.tokens(response.get("usage"), ("prompt_tokens",), ("completion_tokens",))
    choice = (response.get("choices") or [{}])[0]
    cache_writes = wire.count(response, "usage", "prompt_tokens_details", "cache_write_tokens")
    if error := response.get("error") or choice.get("error"):
        return Attempt(Reply(usage=usage), from_error(200, error), cache_writes)
    message, reason = choice.get("message") or {}, choice.get("finish_reason")
    cut_off = reason in ("length", "model_length")
    fault = None
    if reason in ("error", "abort", "insufficient_system_resource"):
        fault = Fault("retry", f"a reply that ended with {reason}")
    text = _text(message.get("content"))
    # LiteLLM moves the refusal.
    refusal = message.get("refusal") or (message.get("provider_specific_fields") or {}).get("refusal")
    if not (reason or text or refusal or message.get("tool_calls")):
        fault = wire.unfinished()
    words = answer(message, cut_off)
    steps = [Step(words), Step(refusal or "")]
    calls = []
    for index, call in enumerate(message.get("tool_calls") or ()):
        function = call.get("function") or {}
        code = wire.code_of(function.get("name"), function.get("arguments"), cut_off=cut_off)
        if code is None:
            if not (fault or cut_off):
                fault = wire.bad_call(function.get("name"), function.get("arguments"))
            continue
        call_id = str(call.get("id") or f"call_{turn}_{index}")
        steps.append(Step(code=code, call_id=call_id))
        calls.append(_call(steps[-1], function["name"]) | {"extra_content": call.get("extra_content")})
    reasoning = wire.without_nulls({name: message.get(name) for name in _SENT_BACK})
    raw: Json | None = None
    if calls:
        raw = {"role": "assistant", "content": text, "tool_calls": wire.without_nulls(calls), **reasoning}
    elif any(reasoning.values()) or words != text:
        raw = closed({"role": "assistant", "content": text or refusal or "", **reasoning})
    reply = Reply(
        tuple(steps),
        finish="filtered" if reason == "content_filter" else "truncated" if cut_off else "stop",
        finish_detail=None if reason in (None, "stop", "tool_calls") else str(reason),
        declined=bool(refusal),
        model_version=response.get("model"),
        usage=usage,
        raw=raw,
    )
    return Attempt(reply, fault, cache_writes)


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""
