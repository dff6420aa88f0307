"""Chat Completions, as vLLM, Ollama, llama.cpp and OpenRouter speak it."""

import json
import re
from dataclasses import replace
from typing import Any

import httpx2
import openai

from circle_kernel.models import wire
from circle_kernel.models.base import Request
from circle_kernel.models.endpoint import Endpoint
from circle_kernel.models.faults import Fault, from_error
from circle_kernel.models.wire import Attempt, Json
from circle_kernel.records import Message, Reply, Step

_OPENAI_MODEL = re.compile(r"(openai/)?(gpt-\d|o\d)")
_TOOL = {"description": wire.TOOL_DESCRIPTION, "parameters": wire.TOOL_PARAMETERS}
# A server that sends these wants them back beside its tool calls.
_REASONING = ("reasoning_content", "reasoning_details")
_THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)


class Chat:
    def __init__(self, endpoint: Endpoint, http: httpx2.Client) -> None:
        self._model = endpoint.model
        self._tool = wire.OPENAI_TOOL_NAME if _OPENAI_MODEL.match(endpoint.model) else wire.TOOL_NAME
        client = openai.OpenAI(
            api_key=endpoint.key or "none", base_url=endpoint.url, http_client=http, max_retries=0
        )
        self._create = client.chat.completions.with_raw_response.create

    def send(self, request: Request) -> Attempt:
        body: Json = {"model": self._model, "messages": _messages(request, self._tool)}
        if request.tool == "function":
            body["tools"] = [{"type": "function", "function": {"name": self._tool, **_TOOL}}]
        if request.schema is not None:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": wire.named_schema(request.schema),
            }
        return _read(self._create(**body).http_response.json(), len(request.replies))


def _messages(request: Request, tool: str) -> list[Json]:
    messages: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
    for turn in wire.turns(
        replace(request, replies=tuple(_parsed(reply, tool) for reply in request.replies))
    ):
        if isinstance(turn, Message):
            messages.append({"role": turn.role, "content": turn.text})
            continue
        messages.append(turn.raw)
        messages += (
            {"role": "tool", "tool_call_id": step.call_id, "content": step.output or ""}
            for step in wire.calls(turn)
        )
    return messages


def _parsed(reply: Reply, tool: str) -> Reply:
    """Calls that came as text go back as calls, which the server's template writes in the model's own format."""
    if not isinstance(reply.raw, str):
        return reply
    calls = [_call(step, tool) for step in wire.calls(reply)]
    words = "\n\n".join(step.text for step in reply.steps if step.text)
    return replace(reply, raw={"role": "assistant", "content": words, "tool_calls": calls})


def _call(step: Step, tool: str) -> Json:
    """Servers parse the arguments of earlier turns, so bare source goes back as JSON."""
    function = {"name": tool, "arguments": json.dumps({"code": step.code})}
    return {"id": step.call_id, "type": "function", "function": function}


def _read(response: Json, turn: int) -> Attempt:
    usage = wire.tokens(response.get("usage"), ("prompt_tokens",), ("completion_tokens",))
    choice = (response.get("choices") or [{}])[0]
    if error := response.get("error") or choice.get("error"):
        return Attempt(Reply(usage=usage), from_error(200, error))
    message, reason = choice.get("message") or {}, choice.get("finish_reason")
    cut_off = reason in ("length", "model_length")
    fault = None
    if reason in ("error", "abort", "insufficient_system_resource"):
        fault = Fault("retry", f"a reply that ended with {reason}")
    text = _text(message.get("content"))
    steps = [Step(_THINKING.sub("", text)), Step(message.get("refusal") or "")]
    calls = []
    for index, call in enumerate(message.get("tool_calls") or ()):
        function = call.get("function") or {}
        code = wire.code_of(function.get("name"), function.get("arguments"), cut_off=cut_off)
        if code is None:
            fault = fault if cut_off else wire.bad_call(function.get("name"))
            continue
        call_id = str(call.get("id") or f"call_{turn}_{index}")
        steps.append(Step(code=code, call_id=call_id))
        calls.append(_call(steps[-1], function["name"]) | {"extra_content": call.get("extra_content")})
    raw = {"role": "assistant", "content": text, "tool_calls": calls}
    reply = Reply(
        tuple(steps),
        finish="filtered" if reason == "content_filter" else "truncated" if cut_off else "stop",
        finish_detail=None if reason in (None, "stop", "tool_calls") else str(reason),
        declined=bool(message.get("refusal")),
        model_version=response.get("model"),
        usage=usage,
        raw=wire.without_nulls(raw | {name: message.get(name) for name in _REASONING}) if calls else None,
    )
    return Attempt(reply, fault)


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""
