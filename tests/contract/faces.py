"""Each face, opened as its users open it, behind one call: `run(code)` gives what they are shown."""

import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
from anyio.from_thread import start_blocking_portal
from jupyter_person import Person, installing_in

from circle_kernel import Interpreter
from circle_kernel.interpreter.event_log import EventLog
from circle_kernel.kernel.client.notices import limit_notice

SETTINGS = ["wall=1.5s", "cpu=100s", "memory=256MiB", "disk=8MiB", "processes=12", "output=9MiB"]
FLAGS = ["--profile=strict", *(f"--set={each}" for each in SETTINGS), "--guardrail=screen"]


@dataclass
class Shown:
    text: str
    failed: bool
    images: list = field(default_factory=list)  # as base64


@contextmanager
def api(events):
    with Interpreter(
        "strict", settings=SETTINGS, guardrails=["screen"], events=EventLog(events, "api")
    ) as python:

        def run(code):
            cell = python.run(code)
            return Shown(
                cell.output + (limit_notice(cell, python.profile) or ""), cell.end != "ok", list(cell.images)
            )

        yield run


@contextmanager
def mcp(events):
    sdk = pytest.importorskip("mcp", reason="the `mcp` extra is not installed")
    arguments = ["-m", "circle_kernel", "mcp", *FLAGS, f"--events={events}"]
    server = sdk.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(sdk.Client(server)) as client:

        def run(code):
            result = portal.call(client.call_tool, "run_code", {"code": code})
            text = "".join(part.text for part in result.content if part.type == "text")
            return Shown(
                text, result.is_error, [part.data for part in result.content if part.type == "image"]
            )

        yield run


@contextmanager
def serve(events):
    import served  # which skips without its extras

    with (
        served.serving(events.parent, *FLAGS, f"--events={events}") as server,
        served.kernel_messages(server.address) as messages,
    ):
        yield lambda code: _shown(messages(code))


@contextmanager
def installed_kernel(events):
    with installing_in(events.parent):
        person = Person(*SETTINGS, guardrails=["screen"], events=str(events))

        def run(code):
            shown = _shown(list(person.messages(code)))
            if "KernelLost" in shown.text:  # as JupyterLab does
                person.restart()
            return shown

        try:
            yield run
        finally:
            person.leave()


@contextmanager
def inspect_sandbox(_events):
    """It runs commands, so it has no variables, displays or screen. Inspect's log holds its events."""
    util = pytest.importorskip("inspect_ai.util", reason="the `inspect` extra is not installed")
    from circle_kernel.inspect_plugin import CircleConfig, CircleSandbox

    config = CircleConfig(profile="strict", settings=SETTINGS)
    with start_blocking_portal() as portal:
        sandboxes = portal.call(CircleSandbox.sample_init, "contract", config, {})

        def run(code):
            try:
                result = portal.call(sandboxes["default"].exec, ["python", "-c", code])
            except util.SandboxTimeoutError as error:
                return Shown(str(error), True)
            return Shown(result.stdout + result.stderr, not result.success)

        try:
            yield run
        finally:
            portal.call(CircleSandbox.sample_cleanup, "contract", config, sandboxes, False)


def _shown(messages):
    """As AutoGen reads them: after an error, it keeps nothing else."""
    contents = [message["content"] for message in messages if message["msg_type"] != "execute_reply"]
    if errors := [f"{each['ename']}: {each['evalue']}" for each in contents if "ename" in each]:
        return Shown("".join(errors), True)
    displays = [each["data"] for each in contents if "data" in each]
    text = "".join(each.get("text") or each.get("data", {}).get("text/plain", "") for each in contents)
    return Shown(text, False, [data[kind] for data in displays for kind in data if kind.startswith("image/")])
