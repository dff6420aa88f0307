"""A profile's tool as each API sends it, and the packages that a run stores."""

import json
from dataclasses import replace
from importlib.metadata import version

from loopback import Answer, Loopback, runs
from loopback_bench import ASK, after, bench, code, every_api, shared_bench  # noqa: F401 (fixtures)
from whole_runs import invoke

from circle_kernel.models.base import Function
from circle_kernel.report.packages import package_warnings
from circle_kernel.store import Run


@every_api
def test_every_api_offers_the_profiles_tool(bench, api):  # noqa: F811
    request = replace(ASK, function=Function("launch", "Launches it.", "source"))
    reply = bench.ask(api, Answer(code="1"), request=request)
    offered = json.dumps(bench.sent[-1].body["tools"])
    for words in ('"name": "launch"', '"description": "Launches it."', '"required": ["source"]'):
        assert words in offered
    assert code(reply) == ["1"]
    assert bench.ask(api, "Done.", request=after(reply, request=request)).steps[0].text == "Done."
    written = '<tool_call>{"name": "launch", "arguments": {"source": "2"}}</tool_call>'
    assert code(bench.ask(api, written, request=request)) == ["2"]
    bench.ask(api, "Done.")
    assert "launch" not in json.dumps(bench.sent[-1].body["tools"])


def test_a_run_tells_the_model_of_its_profile_and_stores_its_packages(tmp_path, monkeypatch):
    (profile := tmp_path / "mine.toml").write_text(
        'stateful = false\ntool_name = "launch"\nresult_text = "<<$output>>"\nmemory = "256MiB"'
    )
    with Loopback(runs("print(1)")) as server:
        server.point(monkeypatch)
        for name in "ab":
            invoke(
                "bench", "--model", "gpt-4.1", "--limit", 1, "--profile", profile, "--out", tmp_path / name
            )
    last = server.requests[-1]
    assert (last.body["tools"][0]["name"], last.conversation.outputs) == ("launch", ("<<1\n>>",))
    assert "a fresh Python process each time" in last.conversation.system
    with Run(tmp_path / "a") as first, Run(tmp_path / "b", write=True) as second:
        (packages,) = first.kernel_packages()
        assert packages["numpy"] == version("numpy")
        assert list(package_warnings({"a": first, "b": second})) == []
        second.note_packages([packages, packages | {"numpy": "1.0"}])  # as a resume after an upgrade does
    report = invoke("report", tmp_path / "a", tmp_path / "b").stdout
    assert f"same packages: numpy {version('numpy')} / 1.0." in " ".join(report.split())
    with Run.start(tmp_path / "c", first.config) as third, Run(tmp_path / "a") as first:
        third.note_packages([packages | {"extra": "2"}])
        (warning,) = package_warnings({"a": first, "c": third})
    assert warning.endswith("“a”, “c”: extra absent / 2.")
