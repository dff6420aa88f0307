"""Anthropic's Messages API."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import anthropic
import httpx2

from circle_kernel.models import cost, wire
from circle_kernel.models.account_headers import withheld_headers
from circle_kernel.models.base import Request
from circle_kernel.models.claude_thinking import Thinking
from circle_kernel.models.containers import container_of
from circle_kernel.models.endpoint import Endpoint
from circle_kernel.models.faults import Fault, diagnose
from circle_kernel.models.turns import Native, closed, messages
from circle_kernel.models.wire import Attempt, Json
from circle_kernel.records import Reply, Step, Usage

_MAX_PAUSES = 10
_CUT_OFF = ("max_tokens", "model_context_window_exceeded", "pause_turn")
_PLAIN = (None, "end_turn", "stop_sequence", "tool_use")
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class Claude:
    def __init__(self, endpoint: Endpoint, http: httpx2.Client) -> None:
        self._model, self._settings = endpoint.model, endpoint.settings
        self._thinking = Thinking(endpoint.model, endpoint.settings)
        shared: Json = {
            "base_url": endpoint.url,
            "default_headers": dict.fromkeys(withheld_headers(endpoint), anthropic.omit),
            "http_client": http,
            "max_retries": 0,
            "timeout": http.timeout,
        }
        client: anthropic.Anthropic | anthropic.AnthropicVertex
        if endpoint.project and endpoint.location:
            client = anthropic.AnthropicVertex(
                project_id=endpoint.project,
                region=endpoint.location,
                access_token=endpoint.key or None,
                **shared,
            )
        else:
            client = anthropic.Anthropic(api_key=endpoint.key, **shared)
        self._create = client.messages.with_raw_response.create

    def send(self, request: Request) -> Attempt:
        fields = self._thinking.fields()
        attempt = self._send(request, fields)
        if attempt.fault and attempt.reply.usage == Usage():
            self._thinking.learn(attempt.fault.said)
            if fields != self._thinking.fields():
                return self.send(request)
        return attempt

    def _send(self, request: Request, thinking: Json) -> Attempt:
        conversation, settings = list(messages(request, _with_results)), self._settings
        body: Json = {"model": self._model, "messages": conversation, **thinking}
        # The SDK no longer names these two, which only older models take.
        body["extra_body"] = wire.without_nulls(
            {"temperature": settings.temperature, "top_p": settings.top_p}
        )
        if request.system:
            body["system"] = request.system
        if request.tool == "function":
            body["tools"] = wire.declarations("input_schema")
        elif request.tool == "hosted":
            body["tools"] = [{"type": "code_execution_20250825", "name": "code_execution"}]
        if request.schema is not None:
            schema = anthropic.transform_schema(request.schema)
            output = {"format": {"type": "json_schema", "schema": schema}}
            body["output_config"] = body.get("output_config", {}) | output
        if container := container_of(request):
            body["container"] = container
        blocks: list[Json] = []
        usage, cache_writes = Usage(), 0
        # A long hosted turn comes back paused, and goes on when it is sent back as it is.
        for _ in range(_MAX_PAUSES + 1):
            try:
                response = self._create(**body).http_response.json()
            except anthropic.APIError as error:
                return Attempt(Reply(usage=usage), diagnose(error), cache_writes)
            blocks += wire.without_nulls(response["content"])
            usage = cost.total(usage, wire.tokens(response.get("usage"), _INPUT_COUNTS, ("output_tokens",)))
            cache_writes += wire.count(response, "usage", "cache_creation_input_tokens")
            if response.get("container"):
                body["container"] = response["container"]["id"]
            if response.get("stop_reason") != "pause_turn":
                break
            body["messages"] = [*conversation, {"role": "assistant", "content": blocks}]
        return replace(_read(response, blocks, usage, body.get("container")), cache_write_tokens=cache_writes)


def _with_results(turn: Native) -> Iterator[Json]:
    yield {"role": "assistant", "content": turn.content}
    results = [
        {"type": "tool_result", "tool_use_id": step.call_id, "content": step.output or ""}
        for step in turn.waiting
    ]
    if results:
        yield {"role": "user", "content": results}


def _read(response: Json, blocks: list[Json], usage: Usage, container: str | None) -> Attempt:
    reason = response.get("stop_reason")
    if reason in _CUT_OFF and blocks and blocks[-1]["type"] in ("tool_use", "server_tool_use", "thinking"):
        blocks = blocks[:-1]  # its input parses even when it is unfinished
    fault = None
    if reason not in (*_PLAIN, *_CUT_OFF, "refusal"):
        fault = Fault("retry", f"a reply that ended with {reason}")
    elif not (reason or blocks):
        fault = wire.unfinished()
    results = {block["tool_use_id"]: block["content"] for block in blocks if "tool_use_id" in block}
    steps = []
    for block in blocks:
        if block["type"] == "text":
            steps.append(Step(block["text"]))
        elif block["type"] == "tool_use":
            code = wire.code_of(block.get("name"), block.get("input"))
            if code is None:
                fault = fault or wire.bad_call(block.get("name"), block.get("input"))
                continue
            block["input"] = wire.call_for(code)[1]
            steps.append(Step(code=code, call_id=str(block["id"])))
        elif block["type"] == "server_tool_use":
            output = _output(results.get(block["id"], {}))
            steps.append(Step(code=_cell(block["name"], block["input"]), output=output, call_id=block["id"]))
    reply = Reply(
        tuple(steps),
        finish="truncated" if reason in _CUT_OFF else "stop",
        finish_detail=None if reason in _PLAIN else str(reason),
        model_version=response.get("model"),
        usage=usage,
    )
    if reason == "refusal":  # a classifier's stop, whereas the model's own refusal is plain text
        category = (response.get("stop_details") or {}).get("category")
        detail = f"refusal: {category}" if category else reason
        return Attempt(replace(reply, finish="filtered", finish_detail=detail))
    answerable = {step.call_id for step in steps}
    blocks = [block for block in blocks if block["type"] != "tool_use" or block.get("id") in answerable]
    return Attempt(replace(reply, raw=_kept(blocks, container)), fault)


def _kept(blocks: list[Json], container: str | None) -> Any:
    """What later requests send back."""
    # The API sends blank text blocks, but does not take them.
    blocks = [block for block in blocks if block.get("text", "kept").strip()]
    if any(block["type"] == "tool_use" for block in blocks):
        return blocks
    # Nor does it take hosted code without its result, or a message that ends in thinking.
    ended = {block.get("tool_use_id") for block in blocks}
    if any(block["type"] == "server_tool_use" and block["id"] not in ended for block in blocks):
        return closed(None, container)
    while blocks and blocks[-1]["type"] in ("thinking", "redacted_thinking"):
        blocks.pop()
    return closed(blocks if any(block["type"] != "text" for block in blocks) else None, container)


def _cell(tool: str, arguments: Json) -> str:
    """The hosted sandbox takes shell commands and file edits. This is the Jupyter cell that does the same."""
    if tool == "bash_code_execution":
        return f"%%bash\n{arguments.get('command', '')}"
    if tool != "text_editor_code_execution":
        return str(arguments.get("code", ""))
    path = f"from pathlib import Path\npath = Path({arguments.get('path', '')!r})\n"
    if arguments.get("command") == "create":
        return f"%%writefile {arguments.get('path', '')}\n{arguments.get('file_text', '')}"
    if arguments.get("command") == "str_replace":
        old, new = arguments.get("old_str", ""), arguments.get("new_str", "")
        return f"{path}path.write_text(path.read_text().replace({old!r}, {new!r}, 1))"
    return f"{path}print(path.read_text())"


def _output(result: Json) -> str | None:
    lines = [result[name] for name in ("stdout", "stderr", "content") if isinstance(result.get(name), str)]
    if result.get("return_code"):
        lines.append(f"[exit code {result['return_code']}]")
    if result.get("error_code"):
        lines.append(f"[{result['error_code']}]")
    return "\n".join(filter(None, lines)) or None
