"""One conversation, written in each format: the model is asked, calls its tools, and answers."""

import json


def chat(prompt, calls, answer="Done.", **columns):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": prompt}]
    for n, (tool, arguments) in enumerate(calls):
        function = {"name": tool, "arguments": json.dumps(arguments)}
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [{"id": f"c{n}", "function": function}]},
            {"role": "tool", "tool_call_id": f"c{n}", "content": f"out {n}"},
        ]
    return [{"messages": [*messages, {"role": "assistant", "content": answer}], **columns}]


def responses(prompt, calls, answer="Done.", **columns):
    items = [{"role": "user", "content": [{"type": "input_text", "text": prompt}]}]
    for n, (tool, arguments) in enumerate(calls):
        items += [
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "call_id": f"c{n}", "name": tool, "arguments": json.dumps(arguments)},
            {"type": "function_call_output", "call_id": f"c{n}", "output": f"out {n}"},
        ]
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": answer}]}
    return [{"instructions": "Be brief.", "input": items, "output": [said], **columns}]


def anthropic(prompt, calls, answer="Done.", **columns):
    messages = [{"role": "user", "content": prompt}]
    for n, (tool, arguments) in enumerate(calls):
        use = {"type": "tool_use", "id": f"c{n}", "name": tool, "input": arguments}
        result = {
            "type": "tool_result",
            "tool_use_id": f"c{n}",
            "content": [{"type": "text", "text": f"out {n}"}],
        }
        thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
        messages += [{"role": "assistant", "content": [thought, use]}, {"role": "user", "content": [result]}]
    messages.append({"role": "assistant", "content": [{"type": "text", "text": answer}]})
    return [{"system": "Be brief.", "messages": messages, **columns}]


def gemini(prompt, calls, answer="Done.", **columns):
    contents = [{"role": "user", "parts": [{"text": prompt}]}]
    for n, (tool, arguments) in enumerate(calls):
        result = {"functionResponse": {"name": tool, "response": {"output": f"out {n}"}}}
        contents += [
            {
                "role": "model",
                "parts": [
                    {"text": "Hm.", "thought": True},
                    {"functionCall": {"name": tool, "args": arguments}},
                ],
            },
            {"role": "user", "parts": [result]},
        ]
    contents.append({"role": "model", "parts": [{"text": answer}]})
    return [{"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": contents, **columns}]


def claude_code(prompt, calls, answer="Done.", **more):
    lines = [{"type": "summary", "summary": "A task", "leafUuid": "u"}]
    for n, message in enumerate(anthropic(prompt, calls, answer)[0]["messages"]):
        own = {"uuid": f"u{n}", "sessionId": "s1", "timestamp": f"2026-01-01T00:{n // 60:02}:{n % 60:02}Z"}
        lines.append({"type": message["role"], "message": message} | own | more)
    return [*lines, {"type": "file-history-snapshot", "snapshot": {}}]


def span(start, end, trace="ab" * 16, **attributes):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    times = {"startTimeUnixNano": str(start * 10**9), "endTimeUnixNano": str(end * 10**9)}
    one = {"traceId": trace, "spanId": f"{start:016x}", "name": "work", "attributes": pairs} | times
    return {"resourceSpans": [{"scopeSpans": [{"spans": [one]}]}]}


def spans(prompt, calls, answer="Done.", **columns):
    """In the order in which they end, as an exporter writes them."""

    def said(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    found = []
    for n, (tool, arguments) in enumerate(calls):
        facts = {
            "name": tool,
            "call.id": f"c{n}",
            "call.arguments": json.dumps(arguments),
            "call.result": f"out {n}",
        }
        found.append(span(n + 2, n + 2, **{f"gen_ai.tool.{key}": value for key, value in facts.items()}))
    words = {
        "gen_ai.input.messages": said("user", prompt),
        "gen_ai.output.messages": said("assistant", answer),
    }
    return [*found, span(1, 10**6, **words, **columns)]


FORMATS = (chat, responses, anthropic, gemini, claude_code, spans)


def saved(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
