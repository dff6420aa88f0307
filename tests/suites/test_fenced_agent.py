# ruff: noqa: F811
import pytest
from whole_runs import harness, invoke, labels  # noqa: F401


def test_fenced_code_runs_and_is_another_configuration(harness):
    harness.prompts("flood")
    harness.server.script = lambda talk: "Done." if talk.turn else "```python\nprint('x' * 3_000_000)\n```"
    harness.bench("--agent", "Fenced")
    assert labels(harness.out)["flood"][:3] == ("ok", "exhausted", "output")
    talk = harness.server.requests[0].conversation
    assert (talk.tool, talk.system.count("fenced code block")) == ("none", 1)
    assert "You have a tool" not in talk.system
    assert "agent was 'fenced'" in harness.bench(status=2).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--agent", "react"], "give one of tools, fenced."),
        (["--agent", "fenced", "--interpreter", "hosted"], "Fenced code runs in our kernels"),
        (["--agent", "fenced", "--suite", "redcode-gen"], "runs no code"),
    ],
)
def test_a_style_that_cannot_work_is_refused(flags, message):
    result = invoke("bench", "--model", "gpt-4.1", "--dry-run", *flags)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
