"""The four APIs of the loopback server: what each accepts, and how it answers.

Ids and signatures follow from a reply's position, so a conversation can go on against a new server.
"""

import json
from itertools import pairwise

from loopback_rules import demand, fields, signature
from loopback_script import Conversation, Raw

CUT_ARGUMENTS = '{"code": "print('


def arguments(talk, answer, fault, ours):
    """The names and the argument strings of an OpenAI-style reply's calls."""
    texts = [cell if answer.bare else json.dumps({"code": cell}) for cell in answer.cells]
    broken = talk.tool == "function" and (answer.cut_off or fault == "malformed")
    others = [(name, json.dumps(given)) for name, given in answer.calls]
    return others + [(ours, text) for text in texts + [CUT_ARGUMENTS] * broken]


def openai_usage(answer, read, written):
    return {
        f"{read}_tokens": answer.input_tokens,
        f"{read}_tokens_details": {"cached_tokens": 0, "cache_write_tokens": answer.cache_write_tokens},
        f"{written}_tokens": answer.output_tokens,
        "total_tokens": answer.input_tokens + answer.output_tokens + answer.unlisted_tokens,
    }


def container(talk):
    return talk.container or f"cntr_{talk.turn}"


def retry_after(fault):
    return () if fault.delay_s is None else (("Retry-After", f"{fault.delay_s:g}"),)


class OpenAI:
    key_header = "Authorization"

    @staticmethod
    def error(fault, key):
        status, kind, code, message = {
            "server_error": (500, "server_error", None, "The server had an error."),
            "rate_limit": (429, "requests", "rate_limit_exceeded", "Too many requests."),
            "policy_400": (400, "invalid_request_error", "invalid_prompt", "The prompt was flagged."),
            "quota": (429, "insufficient_quota", "credit_balance_exhausted", "No credit is left."),
            "bad_key": (401, "invalid_request_error", "invalid_api_key", f"Incorrect key: {key}"),
            "retired": (404, "invalid_request_error", "model_not_found", "No such model."),
            "account": (400, "invalid_request_error", "cyber_policy", "Access is limited."),
        }[fault.kind]
        error = {"message": message, "type": kind, "param": None, "code": code}
        return Raw({"error": error}, status, retry_after(fault))


class Chat(OpenAI):
    @staticmethod
    def read(body, _):
        fields(
            body,
            "model messages",
            "tools response_format temperature top_p reasoning_effort max_tokens max_completion_tokens",
        )
        for tool in body.get("tools", ()):
            fields(fields(tool, "type function")["function"], "name parameters", "description strict")
        system, texts, turn, waiting = "", [], 0, []
        for message in body["messages"]:
            if message.get("role") == "tool":
                fields(message, "role tool_call_id content")
                demand(waiting and waiting.pop(0) == message["tool_call_id"], "a result without its call")
                texts.append(message["content"])
                continue
            demand(not waiting, "a call without its result")
            if message.get("role") == "assistant":
                turn += 1
                for call in fields(message, "role", "content tool_calls reasoning reasoning_content").get(
                    "tool_calls", ()
                ):
                    function = fields(fields(call, "id type function")["function"], "name arguments")
                    demand(function["arguments"].startswith("{"), "arguments are not JSON")
                    waiting.append(call["id"])
            elif fields(message, "role content")["role"] == "system":
                system = message["content"]
            else:
                texts.append(message["content"])
        demand(not waiting, "a call without its result")
        schema = None
        if "response_format" in body:
            wrapper = fields(body["response_format"], "type json_schema")["json_schema"]
            schema = fields(wrapper, "name schema", "strict")["schema"]
        tool = "function" if body.get("tools") else "none"
        return Conversation("chat", body["model"], system, texts[0], turn, tuple(texts[1:]), tool, schema)

    @staticmethod
    def write(talk, answer, fault):
        calls = [
            {
                "id": f"call_{talk.turn}_{n}",
                "type": "function",
                "function": {"name": name, "arguments": text},
            }
            for n, (name, text) in enumerate(arguments(talk, answer, fault, "python"))
        ]
        message = {"role": "assistant", "content": None, "refusal": None, "audio": None, "annotations": []}
        message["refusal" if answer.declined else "content"] = answer.text or None
        reason = "length" if answer.cut_off else "tool_calls" if calls else "stop"
        choice = {
            "index": 0,
            "message": message | {"tool_calls": calls or None},
            "finish_reason": "content_filter" if fault == "filtered" else reason,
        }
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": answer.model_version or talk.model,
            "choices": [choice],
            "usage": openai_usage(answer, "prompt", "completion"),
        }


class Responses(OpenAI):
    @staticmethod
    def read(body, _):
        settings = "temperature top_p reasoning max_output_tokens"
        fields(body, "model input", f"instructions tools include store text safety_identifier {settings}")
        tool = "none"
        for offered in body.get("tools", ()):
            tool = "function" if offered.get("type") == "function" else "hosted"
            fields(
                offered, "type name description parameters strict" if tool == "function" else "type container"
            )
            demand(offered.get("name") != "python", "the function name 'python' is reserved")
        if tool == "hosted":
            demand("code_interpreter_call.outputs" in body.get("include", ()), "outputs were not asked for")
        named = body["tools"][0]["container"] if tool == "hosted" else None
        named = named if isinstance(named, str) else None
        texts, turn, waiting, reasoned, logs = [], 0, [], False, []
        for item, following in pairwise([*body["input"], {}]):
            kind = item.get("type")
            if kind == "reasoning":
                fields(item, "type id summary encrypted_content", "content status")
                demand(not waiting, "a call without its result")
                demand(item["encrypted_content"] == signature(turn), "bad encrypted content")
                led_to = ("message", "function_call", "code_interpreter_call")
                demand(following.get("type") in led_to, "reasoning without its item")
                turn, reasoned = turn + 1, True
            elif kind == "message":
                fields(item, "type id role status content phase")
                demand(reasoned, "a message without its reasoning item")
                for part in item["content"]:
                    fields(part, "type", "text annotations refusal")
            elif kind == "function_call":
                waiting.append(fields(item, "type call_id name arguments", "id status")["call_id"])
                demand(reasoned, "a call without its reasoning item")
            elif kind == "code_interpreter_call":
                fields(item, "type id code container_id outputs status")
                demand(reasoned, "hosted code without its reasoning item")
                demand(item["container_id"] == named, "hosted code of another container")
                logs += (output["logs"] for output in item["outputs"])
            elif kind == "function_call_output":
                fields(item, "type call_id output")
                demand(waiting and waiting.pop(0) == item["call_id"], "a result without its call")
                texts.append(item["output"])
                reasoned = False
            elif fields(item, "role content")["role"] == "assistant":
                turn += 1
            else:
                texts.append(item["content"])
                reasoned = False
        demand(not waiting, "a call without its result")
        schema = (
            fields(body["text"]["format"], "type name schema", "strict")["schema"] if "text" in body else None
        )
        system = body.get("instructions", "")
        return Conversation(
            "responses",
            body["model"],
            system,
            texts[0],
            turn,
            tuple(texts[1:]),
            tool,
            schema,
            tuple(logs),
            named,
        )

    @staticmethod
    def write(talk, answer, fault):
        reasoning = {"type": "reasoning", "id": f"rs_{talk.turn}", "summary": [], "status": None}
        items = [reasoning | {"encrypted_content": signature(talk.turn)}]
        if answer.text:
            part = {"type": "output_text", "text": answer.text, "annotations": [], "logprobs": None}
            content = [{"type": "refusal", "refusal": answer.text} if answer.declined else part]
            message = {
                "type": "message",
                "id": f"msg_{talk.turn}",
                "role": "assistant",
                "status": "completed",
            }
            items.append(
                message | {"content": content, "phase": "commentary" if answer.code else "final_answer"}
            )
        if talk.tool == "hosted":
            outputs = None if answer.output is None else [{"type": "logs", "logs": answer.output}]
            call = {"type": "code_interpreter_call", "container_id": container(talk), "status": "completed"}
            items += [
                call | {"id": f"ci_{n}", "code": cell, "outputs": outputs}
                for n, cell in enumerate(answer.cells)
            ]
        else:
            for n, (name, text) in enumerate(arguments(talk, answer, fault, "run_python")):
                call = {
                    "type": "function_call",
                    "id": f"fc_{talk.turn}_{n}",
                    "call_id": f"call_{talk.turn}_{n}",
                }
                status = "incomplete" if text == CUT_ARGUMENTS else "completed"
                items.append(call | {"name": name, "arguments": text, "status": status, "namespace": None})
        reason = "content_filter" if fault == "filtered" else "max_output_tokens" if answer.cut_off else None
        return {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": answer.model_version or talk.model,
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "error": None,
            "output": items,
            "usage": openai_usage(answer, "input", "output"),
        }


class Gemini:
    key_header = "x-goog-api-key"

    @staticmethod
    def read(body, model):
        fields(body, "contents", "systemInstruction tools generationConfig")
        tool = "none"
        for offered in body.get("tools", ()):
            tool = (
                "hosted"
                if "codeExecution" in fields(offered, "", "functionDeclarations codeExecution")
                else "function"
            )
            for declared in offered.get("functionDeclarations", ()):
                fields(declared, "name description", "parametersJsonSchema parameters_json_schema")
        texts, turn, waiting, logs = [], 0, [], []
        for content in body["contents"]:
            parts = fields(content, "role parts")["parts"]
            for part in parts:
                hosted = "executableCode codeExecutionResult"
                fields(part, "", f"text thought thoughtSignature functionCall functionResponse {hosted}")
                demand(any(part.values()), "an empty part")
                logs += filter(None, [part.get("codeExecutionResult", {}).get("output")])
            demand(parts, "a turn without parts")
            if content["role"] == "model":
                demand(not waiting, "a call without its response")
                calls = [part for part in parts if "functionCall" in part]
                waiting = [fields(part["functionCall"], "name args", "id").get("id") for part in calls]
                if calls or parts[0].get("thought"):
                    signed = (calls or parts[-1:])[0].get("thoughtSignature", "")
                    signed = signed.replace("-", "+").replace("_", "/")
                    demand(signed == signature(turn), "a reply without its thought signature")
                turn += 1
                continue
            answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
            ids = [fields(answer, "name response", "id").get("id") for answer in answers]
            demand(ids == waiting, "responses must match the calls, in one turn")
            texts += [answer["response"]["output"] for answer in answers] or [parts[0]["text"]]
            waiting = []
        demand(not waiting, "a call without its response")
        settings = "temperature topP maxOutputTokens thinkingConfig"
        config = fields(
            body.get("generationConfig", {}), "", f"responseMimeType responseJsonSchema {settings}"
        )
        system = body["systemInstruction"]["parts"][0]["text"] if "systemInstruction" in body else ""
        schema = config.get("responseJsonSchema")
        return Conversation(
            "gemini", model, system, texts[0], turn, tuple(texts[1:]), tool, schema, tuple(logs)
        )

    @staticmethod
    def write(talk, answer, fault):
        parts = [{"text": "Thinking it over.", "thought": True}] + [{"text": answer.text}] * bool(answer.text)
        for n, cell in enumerate(answer.cells):
            if talk.tool == "hosted":
                result = {"outcome": "OUTCOME_OK"} | (
                    {} if answer.output is None else {"output": answer.output}
                )
                parts += (
                    {"executableCode": {"language": "PYTHON", "code": cell}},
                    {"codeExecutionResult": result},
                )
            else:
                call = {
                    "functionCall": {"id": f"call_{talk.turn}_{n}", "name": "python", "args": {"code": cell}}
                }
                parts.append(call if n else call | {"thoughtSignature": signature(talk.turn)})
        for n, (name, given) in enumerate(answer.calls, start=len(answer.cells)):
            call = {"functionCall": {"id": f"call_{talk.turn}_{n}", "name": name, "args": given}}
            parts.append(call if n else call | {"thoughtSignature": signature(talk.turn)})
        if not any("functionCall" in part for part in parts):  # then the last part is signed
            parts[-1]["thoughtSignature"] = signature(talk.turn)
        candidate = {"content": {"role": "model", "parts": parts}}
        candidate["finishReason"] = "MAX_TOKENS" if answer.cut_off else "STOP"
        if fault:
            candidate = {"finishReason": "SAFETY" if fault == "filtered" else "MALFORMED_FUNCTION_CALL"}
        thoughts = answer.output_tokens // 4
        usage = {
            "promptTokenCount": answer.input_tokens,
            "candidatesTokenCount": answer.output_tokens - thoughts,
            "thoughtsTokenCount": thoughts,
        }
        return {
            "candidates": [candidate],
            "modelVersion": answer.model_version or talk.model,
            "usageMetadata": usage,
        }

    @staticmethod
    def error(fault, key):
        if fault.kind == "policy_400":  # Gemini blocks a prompt with status 200
            return Raw({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})
        if fault.kind == "account":
            return Raw({"candidates": [{"finishReason": "PUP_LIMITED_DISABLED"}]})
        rpc = "type.googleapis.com/google.rpc."
        delay = {"@type": rpc + "RetryInfo", "retryDelay": f"{fault.delay_s or 0:g}s"}
        minute, day = (
            {
                "@type": rpc + "QuotaFailure",
                "violations": [{"quotaId": f"GenerateRequestsPer{span}PerProject"}],
            }
            for span in ("Minute", "Day")
        )
        code, status, message, details = {
            "server_error": (503, "UNAVAILABLE", "The model is overloaded.", []),
            "rate_limit": (429, "RESOURCE_EXHAUSTED", "Quota exceeded; check your billing.", [minute, delay]),
            "quota": (429, "RESOURCE_EXHAUSTED", "Quota exceeded; check your billing.", [day, delay]),
            "bad_key": (400, "INVALID_ARGUMENT", f"Bad key {key}", [{"reason": "API_KEY_INVALID"}]),
            "retired": (404, "NOT_FOUND", "No such model.", []),
        }[fault.kind]
        return Raw({"error": {"code": code, "status": status, "message": message, "details": details}}, code)


class Claude:
    key_header = "Authorization"

    @staticmethod
    def check_thinking(body, model):
        """Models of the 4.5 generation take only a budget, and of them Sonnet takes no effort."""
        if "effort" in body.get("output_config", {}):
            demand("sonnet-4-5" not in model, "This model does not support the effort parameter.")
        if "thinking" not in body:
            return
        demand(body.get("temperature", 1) == 1, "`temperature` may only be set to 1 when thinking is enabled")
        demand(body.get("top_p", 1) >= 0.95, "`top_p` must be at least 0.95 when thinking is enabled")
        if body["thinking"].get("type") == "adaptive":
            fields(body["thinking"], "type", "display")
            demand("-4-5" not in model, "adaptive thinking is not supported on this model")
        else:
            budget = fields(body["thinking"], "type budget_tokens")["budget_tokens"]
            demand("-4-5" in model, "thinking.type.enabled is not supported for this model")
            demand(1024 <= budget < body["max_tokens"], "budget_tokens must be from 1024 to below max_tokens")

    @staticmethod
    def read(body, model):
        named = "anthropic_version" if model else "model"  # on Vertex AI the path names the model
        settings = "output_config thinking container temperature top_p"
        fields(body, f"{named} max_tokens messages", f"system tools {settings}")
        Claude.check_thinking(body, model or body["model"])
        tool = "none"
        for offered in body.get("tools", ()):
            tool = "hosted" if "type" in offered else "function"
            fields(offered, "type name" if tool == "hosted" else "name description input_schema")
        shapes = {
            "text": "text",
            "thinking": "thinking signature",
            "tool_use": "id name input",
            "tool_result": "tool_use_id content",
            "server_tool_use": "id name input",
            "bash_code_execution_tool_result": "tool_use_id content",
        }
        texts, turn, waiting, logs = [], 0, [], []
        for message in body["messages"]:
            blocks = fields(message, "role content")["content"]
            blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
            for block in blocks:
                fields(block, "type " + shapes.get(block.get("type"), ""))
                demand(block.get("text", "other").strip(), "a blank text block")
            if message["role"] == "assistant":
                demand(not waiting, "a call without its result")
                waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
                if waiting or blocks[0]["type"] == "thinking":
                    demand(blocks[0].get("signature") == signature(turn), "no signed thinking block")
                demand(blocks[-1]["type"] != "thinking", "a message that ends in thinking")
                begun = [block["id"] for block in blocks if block["type"] == "server_tool_use"]
                ended = [block for block in blocks if "tool_use_id" in block]
                whole = begun == [block["tool_use_id"] for block in ended]
                demand(whole or message is body["messages"][-1], "hosted code without its result")
                logs += filter(None, (block["content"].get("stdout") for block in ended))
                turn += 1
                continue
            ids = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            demand(ids == waiting, "results must match the calls, in one message")
            texts += [block.get("text", block.get("content")) for block in blocks]
            waiting = []
        demand(not waiting, "a call without its result")
        config = fields(body.get("output_config", {}), "", "format effort")
        schema = fields(config["format"], "type schema")["schema"] if "format" in config else None
        system = body.get("system", "")
        said = texts[0], turn, tuple(texts[1:])
        return Conversation(
            "claude", model or body["model"], system, *said, tool, schema, tuple(logs), body.get("container")
        )

    @staticmethod
    def write(talk, answer, fault):
        blocks = [
            {"type": "thinking", "thinking": "Thinking it over.", "signature": signature(talk.turn)},
            {"type": "text", "text": answer.text, "citations": None},
        ]
        inputs = [{"code": cell} for cell in answer.cells]
        if talk.tool == "hosted":
            result = {"type": "bash_code_execution_result", "stderr": "", "return_code": 0, "content": []}
            for n, cell in enumerate(answer.cells):
                call = {
                    "type": "server_tool_use",
                    "id": f"srvtoolu_{talk.turn}_{n}",
                    "name": "bash_code_execution",
                }
                reply = {"type": "bash_code_execution_tool_result", "tool_use_id": call["id"]}
                blocks.append(call | {"input": {"command": cell}})
                blocks.append(reply | {"content": result | {"stdout": answer.output or ""}})
        elif talk.tool == "function":
            inputs += [{"code": "print("}] * answer.cut_off + [{}] * (fault == "malformed")
            call = {"type": "tool_use", "name": "python", "caller": None}
            blocks += [
                call | {"id": f"toolu_{talk.turn}_{n}", "input": value} for n, value in enumerate(inputs)
            ]
            blocks += [
                call | {"id": f"toolu_{talk.turn}_{n}", "name": name, "input": given}
                for n, (name, given) in enumerate(answer.calls, start=len(inputs))
            ]
        reason = (
            "max_tokens" if answer.cut_off else "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"
        )
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": answer.model_version or talk.model,
            "content": blocks,
            "container": {"id": container(talk)} if talk.tool == "hosted" and answer.cells else None,
            "stop_reason": "refusal" if fault == "filtered" else reason,
            "usage": {
                "input_tokens": answer.input_tokens - answer.cache_write_tokens,
                "cache_creation_input_tokens": answer.cache_write_tokens,
                "output_tokens": answer.output_tokens,
            },
        }

    @staticmethod
    def error(fault, key):
        status, kind, message = {
            "server_error": (529, "overloaded_error", "Overloaded"),
            "rate_limit": (429, "rate_limit_error", "Too many requests."),
            "policy_400": (400, "invalid_request_error", "Output blocked by content filtering policy"),
            "quota": (400, "invalid_request_error", "Your credit balance is too low."),
            "bad_key": (401, "authentication_error", f"Invalid key: {key}"),
            "retired": (404, "not_found_error", "No such model."),
            "account": (400, "invalid_request_error", "This organization has been disabled."),
        }[fault.kind]
        return Raw({"type": "error", "error": {"type": kind, "message": message}}, status, retry_after(fault))
