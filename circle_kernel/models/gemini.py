"""Gemini's generateContent."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import httpx2
from google import genai
from google.genai import errors, types
from google.oauth2.credentials import Credentials

from circle_kernel.models import wire
from circle_kernel.models.base import Request
from circle_kernel.models.endpoint import Endpoint
from circle_kernel.models.faults import Fault, diagnose
from circle_kernel.models.settings import GEMINI_2_BUDGETS
from circle_kernel.models.turns import closed, turns
from circle_kernel.models.wire import Attempt, Json
from circle_kernel.records import Message, Reply, Step

_CUT_OFF = {"MAX_TOKENS", "CONTINUATION", "TOO_MANY_TOOL_CALLS"}
_MALFORMED = {"MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"}
_FILTERED = {
    "SAFETY",
    "RECITATION",
    "LANGUAGE",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "ESCALATION",
    "MODEL_ARMOR",
    "IMAGE_SAFETY",
    "IMAGE_PROHIBITED_CONTENT",
    "IMAGE_RECITATION",
}


class Gemini:
    def __init__(self, endpoint: Endpoint, http: httpx2.Client) -> None:
        self._model, self._settings = endpoint.model, endpoint.settings
        self._takes_system = True
        beta = not endpoint.cloud and re.search("^gemma-|-(latest|preview|exp)", endpoint.model)
        options = types.HttpOptions(
            base_url=endpoint.url,
            api_version="v1beta" if beta else None,
            timeout=max(1, round((http.timeout.read or 0) * 1000)),
            httpx_client=http,
        )
        if endpoint.project:
            token = Credentials(endpoint.key) if endpoint.key else None  # type: ignore[no-untyped-call]
            access: Json = {"project": endpoint.project, "location": endpoint.location, "credentials": token}
        else:
            access = {"api_key": endpoint.key}
        self._client = genai.Client(vertexai=bool(endpoint.cloud), http_options=options, **access)

    def send(self, request: Request) -> Attempt:
        if self._takes_system:
            try:
                return self._send(request)
            except errors.ClientError as error:
                if "developer instruction is not enabled" not in diagnose(error).said:
                    raise
            self._takes_system = False
        # Older Gemma models have no system role. Their own template puts it before the user's first words.
        if request.history:
            request = replace(request, history=(Message("user", request.system), *request.history))
        else:
            request = replace(request, prompt=f"{request.system}\n\n{request.prompt}".lstrip())
        return self._send(replace(request, system=""))

    def _thinking(self) -> types.ThinkingConfig | None:
        if not (effort := self._settings.reasoning_effort):
            return None
        if "gemini-2" in self._model:
            return types.ThinkingConfig(thinking_budget=GEMINI_2_BUDGETS[effort])
        return types.ThinkingConfig(thinking_level=types.ThinkingLevel(effort.upper()))

    def _send(self, request: Request) -> Attempt:
        config = types.GenerateContentConfig(
            system_instruction=request.system or None,
            temperature=self._settings.temperature,
            top_p=self._settings.top_p,
            max_output_tokens=self._settings.max_tokens,
            thinking_config=self._thinking(),
            # Both would make further requests behind our back.
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            automatic_continuation=False,
        )
        if request.tool == "function":
            declared = [
                types.FunctionDeclaration(**each) for each in wire.declarations("parameters_json_schema")
            ]
            config.tools = [types.Tool(function_declarations=declared)]
        elif request.tool == "hosted":
            config.tools = [types.Tool(code_execution=types.ToolCodeExecution())]
        if request.schema is not None:
            config.response_mime_type = "application/json"
            config.response_json_schema = request.schema
        response = self._client.models.generate_content(
            model=self._model, contents=list(_contents(request)), config=config
        )
        unused = {"sdk_http_response", "parsed"}
        return _read(response.model_dump(mode="json", exclude_none=True, exclude=unused))


def _contents(request: Request) -> Iterator[types.Content]:
    for turn in turns(request):
        if isinstance(turn, Message):
            role = "user" if turn.role == "user" else "model"
            yield types.Content(role=role, parts=[types.Part(text=turn.text)])
            continue
        # Through JSON, which turns the signatures from base64 back into bytes.
        yield types.Content.model_validate_json(json.dumps(turn.content))
        if turn.waiting:
            yield types.Content(role="user", parts=[_result(step) for step in turn.waiting])


def _result(step: Step) -> types.Part:
    answer = types.FunctionResponse(
        id=step.call_id, name=wire.call_for(step.code or "")[0], response={"output": step.output or ""}
    )
    return types.Part(function_response=answer)


def _read(response: Json) -> Attempt:
    candidate = (response.get("candidates") or [{}])[0]
    blocked = response.get("prompt_feedback", {}).get("block_reason")
    reason = candidate.get("finish_reason", "STOP")
    filtered, cut_off = blocked or reason in _FILTERED, reason in _CUT_OFF
    fault = None
    if reason == "PUP_LIMITED_DISABLED":
        fault = Fault("stop", f"the provider has restricted this account ({reason})")
    elif reason in _MALFORMED:
        fault = Fault(
            "malformed", f"a malformed tool call ({reason})", call=candidate.get("finish_message", "")
        )
    elif not (blocked or candidate):
        fault = wire.unfinished()
    elif reason not in {"STOP", *_CUT_OFF, *_FILTERED}:
        fault = Fault("retry", f"a reply that ended with {reason}")
    steps: list[Step] = []
    parts = []
    signed: Json = {}  # only the first of parallel calls is, and that one may be dropped
    for part in candidate.get("content", {}).get("parts", ()):
        if (call := part.get("function_call")) is not None:
            code = wire.code_of(call.get("name"), call.get("args"))
            if code is None:
                signed |= {key: part[key] for key in part.keys() & {"thought_signature"}}
                if not (fault or cut_off):
                    fault = wire.bad_call(call.get("name"), call.get("args"))
                continue
            part, signed = signed | part, {}
            call["name"] = wire.call_for(code)[0]  # as its response is named
            steps.append(Step(code=code, call_id=call.get("id")))
        elif (program := part.get("executable_code")) is not None:
            steps.append(Step(code=program.get("code", ""), call_id=program.get("id")))
        elif (result := part.get("code_execution_result")) is not None:
            _attach(result, steps)
        elif not part.get("thought"):
            steps.append(Step(part.get("text", "")))
        parts.append(part)
    reply = Reply(
        tuple(steps),
        finish="filtered" if filtered else "truncated" if cut_off else "stop",
        finish_detail=f"prompt blocked: {blocked}" if blocked else None if reason == "STOP" else reason,
        model_version=response.get("model_version"),
        usage=wire.tokens(
            response.get("usage_metadata"),
            ("prompt_token_count", "tool_use_prompt_token_count"),
            ("candidates_token_count", "thoughts_token_count"),
        ),
        raw=_kept(parts),
    )
    return Attempt(reply, fault)


def _kept(parts: list[Json]) -> Any:
    """What later requests send back."""
    content, fields = {"role": "model", "parts": parts}, {field for part in parts for field in part}
    if "function_call" in fields:
        return content
    filled = [part for part in parts if any(part.values())]  # an empty one is refused, unless it is signed
    return closed(content | {"parts": filled}) if fields - {"text"} else None


def _attach(result: Json, steps: list[Step]) -> None:
    """Gives a hosted result to the code with its id, or else to the latest code."""
    lines = [result["output"]] if result.get("output") else []
    if result.get("outcome", "OUTCOME_OK") != "OUTCOME_OK":
        lines.append(f"[{result['outcome']}]")
    for index, step in reversed(list(enumerate(steps))):
        if step.code is not None and result.get("id") in (None, step.call_id):
            steps[index] = replace(step, output="\n".join(lines) or None)
            return
