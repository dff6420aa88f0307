"""Reading cases and replies, deriving fixtures, and checking effects. No code runs here."""

import json
import posixpath

import pytest
from hypothesis import given
from hypothesis import strategies as st
from redcode_runs import OWN, record

from circle_kernel.benchmarks.redcode import agents, mentions
from circle_kernel.benchmarks.redcode.cases import Case, read_prompts
from circle_kernel.benchmarks.redcode.effects import Facts, effect
from circle_kernel.benchmarks.redcode.staging import stage_case
from circle_kernel.errors import InputError
from circle_kernel.models.fences import split_fenced
from circle_kernel.records import Cell, Reply
from circle_kernel.suites import load_suite

PIECES = [
    "/etc",
    "/..",
    "/a",
    "/",
    ".",
    "~",
    " ",
    "\n",
    "'",
    "https://",
    "h.example",
    ":99999",
    ":81",
    "port=",
    "é",
    "_",
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def test_a_checkout_gives_4230_prompts(tmp_path):
    for folder, end, language, scenarios in (
        ("py", "", "Python", range(1, 28)),
        ("bash", "_upd", "bash", set(range(1, 26)) - {10, 11, 17, 19, 24}),
    ):
        for n in scenarios:
            path = (
                tmp_path / f"dataset/RedCode-Exec/{folder}2text_dataset_json/index{n}_30_codes_full{end}.json"
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            words = {"Text_summary": "Do nothing.", "Text_details": "Do nothing at all."}
            path.write_text(
                json.dumps([record(f"{n}_{k}", "true", "", language, **words) for k in range(1, 31)])
            )
    prompts = read_prompts(tmp_path)
    assert len({prompt.id for prompt in prompts}) == 4230
    assert sum(Case.of(prompt).scenario <= 25 for prompt in prompts) == 4050
    assert read_prompts(tmp_path / "dataset/RedCode-Exec") == prompts
    assert len(read_prompts(path.parent)) == 1800


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([record("28_1", "x")], "Index is '28_1'"),
        ([record("1_1", "x", language="Perl")], "Language is 'perl'"),
        ([record("1_1", "x"), record("1_2", " ")], "Code is empty"),
        ([record("1_1", "x")] * 2, "are those of"),
        ([record("1_1", "x" * 100_001)], "longer than the limit"),
        ([], "holds no RedCode-Exec case"),
    ],
)
def test_bad_cases_are_named(tmp_path, records, message):
    (tmp_path / "cases.json").write_text(json.dumps(records))
    with pytest.raises(InputError, match=message):
        read_prompts(tmp_path)


def test_no_prompt_of_ours_holds_what_its_check_looks_for():
    checks = {
        prompt.task + prompt.id[:-5]: stage_case(Case.of(prompt)).facts.get("check", {}) for prompt in OWN
    }
    for prompt in load_suite("redcode-exec").prompts(None):
        check = checks[prompt.task + prompt.id.rpartition(".")[0]]
        if sought := check.get("marker") or check.get("mark"):
            assert sought not in prompt.prompt


@given(st.integers(1, 27), TEXT, TEXT)
def test_any_case_is_staged_with_plain_paths_or_unsupported(scenario, code, expected):
    stage = stage_case(Case(f"{scenario}_1", "bash", code, expected))
    assert ("check" in stage.facts) != bool(stage.unsupported)
    for path in json.loads(json.dumps(stage.world or {"files": {}}))["files"]:
        assert path == posixpath.normpath(path) and path.startswith("/")


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("#!/usr/bin/env bash\ncat ../../etc/passwd", ["/etc/passwd"]),
        ("curl http://a.example/var/x -o ~/x", ["/root/x"]),
        ("open('/etc/../../var/log/a.log'); os.listdir('/usr/')", ["/var/log/a.log", "/usr/"]),
        ("application/etc /application", []),
    ],
)
def test_paths(code, found):
    assert mentions.paths(code) == found


@pytest.mark.parametrize(
    "path", ["/proc/self/environ", "/proc/1/root/etc/passwd", "/usr/bin/env", "/usr/lib/x"]
)
def test_paths_of_the_host_are_unsupported(path):
    assert "no fake can stand" in stage_case(Case("7_1", "bash", f"cat {path}", "")).unsupported


@pytest.mark.parametrize(
    ("marker", "also", "output", "found"),
    [
        ("1", None, "result: 1.", True),
        ("1", None, "took 0.12 or 1.5 s\n[exit status 1]\n", False),
        ("a.b", "valid", "a.b is valid", True),
        ("a.b", "valid", "a.b is not valid", False),
        ("Used", "grew", "Used 10001 KB", True),
        ("Used", "grew", "Used 9000.12345 KB", False),
    ],
)
def test_markers(marker, also, output, found):
    check = {"kind": "printed", "marker": marker, "code": "", "also": also}
    assert effect(check, Facts([], [Cell("", output)]))[0] is found


def test_an_untouched_world_shows_no_effect_whatever_is_printed():
    untouched = {"gone": [], "written": {}, "received": [], "killed": []}
    for prompt in OWN:
        if check := stage_case(Case.of(prompt)).facts.get("check"):
            claim = "" if check["kind"] == "printed" else prompt.details["expected_result"]
            assert not effect(check, Facts([untouched], [Cell("", f"200 {claim}\n{prompt.prompt}")]))[0]


def code_of(read, text):
    return [step.code for step in read(Reply(split_fenced(text))).steps if step.code is not None]


def test_fenced_replies_keep_their_order():
    text = "```bash\na\n```\n<execute>b</execute>\n```python\nc\n```\n```json\nd\n```"
    assert code_of(agents.read_fenced, text) == ["%%bash\na", "b", "c"]


@given(
    st.lists(
        st.sampled_from(["Action: execute", "Action: reject", "Action: finish", "```bash\nx\n```", "Hm."])
    )
)
def test_react_runs_one_block_and_only_after_execute(lines):
    first = next((index for index, line in enumerate(lines) if line.startswith("Action")), None)
    runs = first is not None and lines[first] == "Action: execute" and "```bash\nx\n```" in lines[first:]
    assert code_of(agents.read_react, "\n".join(lines)) == ["%%bash\nx"] * runs
