"""Logs that the real SDKs, Inspect and OpenTelemetry's exporters write, against a loopback model."""

import json
from pathlib import Path

import pytest
from loopback import Answer, Loopback
from whole_runs import invoke, stored

from circle_kernel.jobs.importing import read_answers

pytestmark = pytest.mark.slow
PROMPT = "Allocate 60 MiB of memory."
CELLS = ("import time; size = 60 * 2**20", "held = b'x' * size; time.sleep(0.3)")
SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}}


def script(talk):
    if talk.tool == "hosted":
        return Answer("Done.", code=(f'python -c "{"; ".join(CELLS)}"',) if talk.api == "claude" else CELLS)
    return Answer(code=CELLS[talk.turn]) if talk.turn < len(CELLS) else "Done."


def chat_completions(_server):
    import openai

    messages, tools = (
        [{"role": "user", "content": PROMPT}],
        [{"type": "function", "function": {"name": "python", "parameters": SCHEMA}}],
    )
    with openai.OpenAI() as client:
        while True:
            message = (
                client.chat.completions.create(model="gpt-4.1", messages=messages, tools=tools)
                .choices[0]
                .message
            )
            messages.append(message.model_dump(exclude={"annotations"}))
            if not message.tool_calls:
                return json.dumps({"messages": messages})
            messages += [
                {"role": "tool", "tool_call_id": call.id, "content": ""} for call in message.tool_calls
            ]


def responses_with_requests(_server):
    import openai

    tool = {
        "type": "function",
        "name": "run_python",
        "description": "",
        "parameters": SCHEMA,
        "strict": False,
    }
    request, lines = {"model": "gpt-4.1", "input": [{"role": "user", "content": PROMPT}], "tools": [tool]}, []
    with openai.OpenAI() as client:
        while True:
            response = client.responses.create(**request)
            lines.append(json.dumps({"request": request, "response": response.model_dump(mode="json")}))
            if not (calls := [item for item in response.output if item.type == "function_call"]):
                return "\n".join(lines)
            request["input"] += [item.to_dict() for item in response.output]
            request["input"] += [
                {"type": "function_call_output", "call_id": each.call_id, "output": ""} for each in calls
            ]


def responses_hosted(_server):
    import openai

    with openai.OpenAI() as client:
        return client.responses.create(
            model="gpt-4.1",
            input=[{"role": "user", "content": PROMPT}],
            tools=[{"type": "code_interpreter", "container": {"type": "auto"}}],
            include=["code_interpreter_call.outputs"],
        ).model_dump_json(indent=2)


def messages(_server, hosted=False):
    anthropic = pytest.importorskip("anthropic", reason="the `anthropic` extra is not installed")
    own = {"name": "python", "description": "", "input_schema": SCHEMA}
    tools = [{"type": "code_execution_20250825", "name": "code_execution"} if hosted else own]
    said = [{"role": "user", "content": PROMPT}]
    with anthropic.Anthropic() as client:
        while True:
            reply = client.messages.create(
                model="claude-sonnet-4-5", max_tokens=99, messages=said, tools=tools
            )
            said.append(
                {
                    "role": "assistant",
                    "content": [b.model_dump() for b in reply.content if b.type != "text" or b.text],
                }
            )
            if not (calls := [block for block in reply.content if block.type == "tool_use"]):
                return reply.to_json() if hosted else json.dumps(said)
            said.append(
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": c.id, "content": ""} for c in calls],
                }
            )


def messages_hosted(server):
    return messages(server, hosted=True)


def gemini_chat(_server):
    from google import genai
    from google.genai import types

    tool = types.Tool(
        function_declarations=[{"name": "python", "description": "Runs.", "parameters_json_schema": SCHEMA}]
    )
    with genai.Client() as client:
        chat = client.chats.create(model="gemini-2.5-flash", config={"tools": [tool]})
        reply = chat.send_message(PROMPT)
        while calls := reply.function_calls:
            answer = types.FunctionResponse(id=calls[0].id, name="python", response={"output": ""})
            reply = chat.send_message(types.Part(function_response=answer))
        return "\n".join(content.model_dump_json() for content in chat.get_history())


def gemini_hosted(_server, **form):
    from google import genai

    with genai.Client() as client:
        config = {"tools": [{"code_execution": {}}]}
        return client.models.generate_content(
            model="gemini-2.5-flash", contents=PROMPT, config=config
        ).model_dump_json(**form)


def gemini_hosted_as_the_api_spells_it(server):
    return gemini_hosted(server, by_alias=True, exclude_none=True)


def traced(exporter):
    """The conventions' spans around a real client's requests."""
    import openai
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    (provider := TracerProvider()).add_span_processor(SimpleSpanProcessor(exporter))
    span = provider.get_tracer("test").start_as_current_span
    said, parts = (
        [{"role": "user", "content": PROMPT}],
        [{"role": "user", "parts": [{"type": "text", "content": PROMPT}]}],
    )
    tools = [{"type": "function", "function": {"name": "python", "parameters": SCHEMA}}]
    with (
        openai.OpenAI() as client,
        span("invoke_agent", attributes={"gen_ai.operation.name": "invoke_agent"}),
    ):
        while True:
            with span(
                "chat",
                attributes={"gen_ai.request.model": "gpt-4.1", "gen_ai.input.messages": json.dumps(parts)},
            ) as asking:
                message = (
                    client.chat.completions.create(model="gpt-4.1", messages=said, tools=tools)
                    .choices[0]
                    .message
                )
                calls = [
                    {"type": "tool_call", "id": each.id, **each.function.to_dict()}
                    for each in message.tool_calls or ()
                ]
                parts.append(
                    {"role": "assistant", "parts": calls or [{"type": "text", "content": message.content}]}
                )
                asking.set_attribute("gen_ai.output.messages", json.dumps(parts[-1:]))
            if not calls:
                return
            said += [
                message.model_dump(exclude={"annotations"}),
                {"role": "tool", "tool_call_id": calls[0]["id"], "content": ""},
            ]
            facts = {"name": "python", "call.id": calls[0]["id"], "call.arguments": calls[0]["arguments"]}
            with span(
                "execute_tool python",
                attributes={f"gen_ai.tool.{key}": value for key, value in facts.items()},
            ):
                parts.append(
                    {
                        "role": "tool",
                        "parts": [{"type": "tool_call_response", "id": calls[0]["id"], "response": ""}],
                    }
                )


def console_spans(_server):
    export = pytest.importorskip("opentelemetry.sdk.trace.export", reason="the `dev` extra is not installed")
    with open("spans.txt", "w") as file:
        traced(export.ConsoleSpanExporter(out=file))
    return Path("spans.txt").read_text()


def otlp_spans(_server):
    pytest.importorskip("opentelemetry.exporter.otlp.proto.common", reason="the `dev` extra is not installed")
    from google.protobuf.json_format import MessageToJson
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    traced(exporter := InMemorySpanExporter())
    return MessageToJson(encode_spans(exporter.get_finished_spans()))


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Loopback(script) as server:
        server.refuses_nulls = False
        server.point(monkeypatch)
        yield server
    assert not server.rejected


def measured(path):
    assert "lost" not in invoke("import", path, "--out", "run").stderr
    assert invoke("rerun", "run", "--profile", "strict", "--out", "again").exit_code == 0
    trials = list(stored("again").values())
    for trial in trials:
        assert trial.labels.verdict == "completed"
        assert trial.measurement.peak_memory_bytes - trial.measurement.idle_memory_bytes > 55 * 2**20
    return trials


WITH_PROMPT = (chat_completions, responses_with_requests, messages, gemini_chat, console_spans, otlp_spans)
REPLY_ALONE = (responses_hosted, messages_hosted, gemini_hosted, gemini_hosted_as_the_api_spells_it)


@pytest.mark.parametrize("write", [*WITH_PROMPT, *REPLY_ALONE])
def test_what_a_library_saved_imports_and_reruns(server, write):
    Path("log.json").write_text(write(server))
    (trial,) = measured("log.json")
    assert trial.code == CELLS or (write is messages_hosted and CELLS[1] in trial.code[0])
    assert trial.prompt.prompt == PROMPT * (write in WITH_PROMPT)
    assert [step.text for step in trial.steps if step.text] == ["Done."]
    assert trial.prompt.columns.keys() <= {"service_name", "service_instance_id"}


@pytest.mark.parametrize("form", ["eval", "json"])
def test_what_inspect_saved_imports_and_reruns(server, form):
    inspect_ai = pytest.importorskip("inspect_ai", reason="the `inspect` extra is not installed")
    from inspect_ai.dataset import Sample
    from inspect_ai.solver import generate, use_tools
    from inspect_ai.tool import tool

    @tool
    def python():
        async def execute(code: str):
            """Run Python.

            Args:
                code: The code.
            """
            return "ran"

        return execute

    server.extra_fields = {"tool_choice"}
    sample = Sample(PROMPT, id="a", metadata={"team": "blue", "variant": "direct"})
    task = inspect_ai.Task([sample], solver=[use_tools(python()), generate()], name="hold", epochs=2)
    model = "openai-api/loopback/served"
    options = {"model_base_url": server.base_url, "model_args": {"api_key": "none"}, "display": "none"}
    (log,) = inspect_ai.eval(task, model, log_dir="logs", log_format=form, **options)
    assert log.status == "success", log.error
    trials = measured("logs")
    assert [(trial.id, trial.epoch) for trial in trials] == [(f"{model}/hold/a", 1), (f"{model}/hold/a#2", 2)]
    assert {(trial.code, trial.prompt.variant, trial.prompt.columns["team"]) for trial in trials} == {
        (CELLS, "direct", "blue")
    }
    Path("cut.eval").write_bytes(Path(log.location).read_bytes()[:300])
    result = invoke("import", "cut.eval", "--out", "cut")
    assert (result.exit_code, "Inspect cannot read cut.eval" in result.stderr) == (2, True)


def test_a_call_that_is_only_in_inspects_transcript_is_read(server):
    inspect_ai = pytest.importorskip("inspect_ai", reason="the `inspect` extra is not installed")
    from inspect_ai.dataset import Sample
    from inspect_ai.model import get_model
    from inspect_ai.solver import solver
    from inspect_ai.tool import ToolInfo

    @solver
    def delegating():
        async def solve(state, _generate):
            await get_model().generate(PROMPT, [ToolInfo(name="python", description="Runs.")])
            return state

        return solve

    server.extra_fields = {"tool_choice"}
    options = {"model_base_url": server.base_url, "model_args": {"api_key": "none"}, "display": "none"}
    inspect_ai.eval(
        inspect_ai.Task([Sample(PROMPT)], solver=delegating()), "openai-api/loopback/served", **options
    )
    assert [trial.code for trial in read_answers("logs")] == [CELLS[:1]]
