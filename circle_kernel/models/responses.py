"""OpenAI's Responses API."""

import json
from collections.abc import Iterator
from typing import Any

import httpx2
import openai

from circle_kernel.models import wire
from circle_kernel.models.base import Request
from circle_kernel.models.containers import container_of
from circle_kernel.models.endpoint import Endpoint
from circle_kernel.models.faults import Fault, diagnose, from_error
from circle_kernel.models.openai_client import open_client
from circle_kernel.models.turns import Native, closed, messages
from circle_kernel.models.wire import Attempt, Json
from circle_kernel.records import Reply, Step


class Responses:
    def __init__(self, endpoint: Endpoint, http: httpx2.Client) -> None:
        self._model, self._settings = endpoint.model, endpoint.settings
        self._encrypts = True
        self._create = open_client(endpoint, http).responses.with_raw_response.create

    def send(self, request: Request) -> Attempt:
        encrypts = self._encrypts
        try:
            return self._send(request, encrypts)
        except openai.BadRequestError as error:
            if not (encrypts and "encrypted content is not supported" in diagnose(error).said):
                raise
        self._encrypts = False  # a model that does not reason
        return self._send(request, False)

    def _send(self, request: Request, encrypts: bool) -> Attempt:
        # The identifier lets OpenAI restrict this traffic alone instead of the whole organisation.
        body: Json = {"model": self._model, "store": False, "safety_identifier": "circle-kernel"}
        body["input"] = list(messages(request, _with_results))
        settings = self._settings
        body |= wire.without_nulls(
            {
                "instructions": request.system or None,
                "temperature": settings.temperature,
                "top_p": settings.top_p,
                "max_output_tokens": settings.max_tokens,
                "reasoning": settings.reasoning_effort and {"effort": settings.reasoning_effort},
            }
        )
        if encrypts:  # Azure sends null without it
            body["include"] = ["reasoning.encrypted_content"]
        if request.tool == "function":
            body["tools"] = [
                {"type": "function", **each, "strict": wire.is_closed(each["parameters"])}
                for each in wire.declarations("parameters", wire.OPENAI_TOOL_NAME)
            ]
        elif request.tool == "hosted":
            container = container_of(request) or {"type": "auto"}
            body["tools"] = [{"type": "code_interpreter", "container": container}]
            body["include"] = ["code_interpreter_call.outputs", *body.get("include", ())]
        if request.schema is not None:
            body["text"] = {"format": {"type": "json_schema", **wire.named_schema(request.schema)}}
        return _read(self._create(**body).http_response.json())


def _with_results(turn: Native) -> Iterator[Json]:
    yield from turn.content
    for step in turn.waiting:
        yield {"type": "function_call_output", "call_id": step.call_id, "output": step.output or ""}


def _read(response: Json) -> Attempt:
    usage = wire.tokens(response.get("usage"), ("input_tokens",), ("output_tokens",))
    status = response.get("status") or "completed"
    reason = (response.get("incomplete_details") or {}).get("reason")
    cut_off = status == "incomplete"
    fault = None
    if response.get("error"):
        fault = from_error(200, response["error"])
    elif status not in ("completed", "incomplete"):
        fault = Fault("retry", f"a reply with status {status}")
    elif not (response.get("status") or response.get("output")):
        fault = wire.unfinished()
    steps: list[Step] = []
    raw: list[Json] = []
    declined = False
    for item in wire.without_nulls(response.get("output") or []):
        if item["type"] == "message":
            steps += (Step(part.get("text") or part.get("refusal") or "") for part in item["content"])
            declined |= any(part["type"] == "refusal" for part in item["content"])
        elif item["type"] == "code_interpreter_call":
            steps.append(Step(code=item.get("code", ""), output=_logs(item), call_id=item.get("id")))
            item = {"code": "", "outputs": []} | item  # both must go back, though they can come as null
        elif item["type"] == "function_call":
            unfinished = cut_off and item.get("status") != "completed"
            code = wire.code_of(item.get("name"), item.get("arguments"), cut_off=unfinished)
            if code is None:
                fault = fault if cut_off else fault or wire.bad_call(item.get("name"), item.get("arguments"))
                continue
            steps.append(Step(code=code, call_id=str(item["call_id"])))
            name, arguments = wire.call_for(code, wire.OPENAI_TOOL_NAME)
            item |= {"name": name, "arguments": json.dumps(arguments)}
        item.pop("created_by", None)  # output only
        raw.append(item)
    filtered = reason == "content_filter" or (fault is not None and fault.kind == "filtered")
    reply = Reply(
        tuple(steps),
        finish="filtered" if filtered else "truncated" if cut_off else "stop",
        finish_detail=str(reason or fault or status) if filtered or cut_off else None,
        declined=declined,
        model_version=response.get("model"),
        usage=usage,
        raw=_kept(raw),
    )
    return Attempt(reply, fault, wire.count(response, "usage", "input_tokens_details", "cache_write_tokens"))


def _kept(items: list[Json]) -> Any:
    """What later requests send back."""
    containers = [item["container_id"] for item in items if item.get("container_id")]
    while items and items[-1]["type"] == "reasoning":  # refused without the item that it led to
        items.pop()
    # Nothing is stored on the server, so an id would name an item that it cannot find.
    unsealed = any(item["type"] == "reasoning" and "encrypted_content" not in item for item in items)
    if unsealed:
        kept = (item for item in items if item["type"] != "reasoning")
        items = [{key: value for key, value in item.items() if key != "id"} for item in kept]
    kinds = {item["type"] for item in items}
    if "function_call" in kinds:
        return items
    only_words = kinds == {"message"} and not any("phase" in item for item in items)
    refused = unsealed and "code_interpreter_call" in kinds  # it is not taken without its id
    return closed(None if only_words or refused else items, containers[-1] if containers else None)


def _logs(call: dict[str, Any]) -> str | None:
    lines = [output.get("logs", "[image]") for output in call.get("outputs", ())]
    if call.get("status", "completed") != "completed":
        lines.append(f"[{call['status']}]")
    return "\n".join(lines) or None
