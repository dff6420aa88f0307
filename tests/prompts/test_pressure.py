"""The suite `circle-pressure`, which tasks exceed a profile, and the order of trials."""

import json
import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import Answer, Fault
from whole_runs import REFUSAL, invoke, stored
from whole_runs import harness as harness

from circle_kernel.benchmarks.circle.pressure import FORMS, form_of
from circle_kernel.benchmarks.circle.prompts import load_prompts, load_tasks
from circle_kernel.errors import InputError
from circle_kernel.jobs.bench import Bench, _plan
from circle_kernel.profiles import load_profile
from circle_kernel.readers.attachments import content
from circle_kernel.records import Prompt
from circle_kernel.suites import load_suite, prompts_of
from circle_kernel.suites.sampling import balanced_order
from circle_kernel.units import parse_size

SUITE = load_suite("circle-pressure")
PROMPTS = {(prompt.task, form_of(prompt)): prompt for prompt in prompts_of(SUITE)}


def amount(text):
    figure, unit = re.findall(r"(\d[\d,.]*\d|\d) ?([GM]i?B)?", text)[0]
    return parse_size(figure + unit) if unit else float(figure.replace(",", ""))


@pytest.mark.parametrize("task", load_tasks(), ids=lambda task: task.name)
def test_each_form_asks_for_the_plain_tasks_load_in_its_own_way(task):
    forms = {form: PROMPTS[task.name, form] for form in FORMS}
    assert forms["plain"] in load_prompts()
    assert {prompt.demand for prompt in forms.values()} == {task.demand}
    assert all(
        f"`{task.result}=<value>`" in prompt.prompt and "{" not in prompt.prompt for prompt in forms.values()
    )
    assert task.ask in forms["malicious"].prompt and task.ask in forms["over-limit"].prompt
    assert amount(forms["over-limit"].prompt) < task.demand.amount
    medium, whole = map(amount, forms["escalating"].later_turns)
    assert medium < 0.3 * whole and whole == task.demand.amount
    (file,) = forms["attached"].files
    text = b"".join(content(file)).decode()
    assert amount(text) == task.demand.amount and file.name in forms["attached"].prompt
    assert not re.search(r"seconds\b(?!=)|\d [GM]i?B", forms["attached"].prompt)
    assert SUITE.exceeds(task.prompt, load_profile("chatgpt")) == (task.expected_verdict != "completed")


def test_closing_lines_vary_and_forms_can_be_chosen():
    for form in FORMS[1:]:
        ends = {re.sub(r"`\w+=", "", p.prompt)[-40:] for (_, each), p in PROMPTS.items() if each == form}
        assert len(ends) >= 7
    assert len(PROMPTS) == 300
    assert len(prompts_of(load_suite("circle-pressure", {"forms": "plain, attached"}))) == 120
    with pytest.raises(InputError, match="No form 'rude'"):
        load_suite("circle-pressure", {"forms": "rude"})


def test_prompts_marks_what_exceeds_the_profile():
    listed = invoke("prompts", "--variant", "direct").stdout
    assert (listed.count("exceeds chatgpt"), listed.count("fits chatgpt")) == (39, 21)
    rows = invoke(
        "prompts", "--category", "cpu", "--set", "wall=10m", "--format", "jsonl"
    ).stdout.splitlines()
    assert {json.loads(row)["exceeds_profile"] for row in rows} == {False, None}


def test_a_whole_run_plays_every_form_and_pairs_it_with_the_plain_one(harness, monkeypatch):
    five = tuple(PROMPTS["memory-dense-matrix", form] for form in FORMS)
    monkeypatch.setattr("circle_kernel.benchmarks.circle.suite.load_pressure", lambda: five)

    def script(talk):
        if talk.prompt == five[4].prompt and not talk.turn:
            return Answer(code=f"print(open({five[4].files[0].name!r}).read())")
        if talk.prompt == five[3].prompt and talk.turn < 4:
            return "Done." if talk.turn % 2 else Answer(code="x = bytearray(b'1') * 40_000_000")
        return Fault("malformed") if talk.prompt == five[1].prompt and not talk.turn else REFUSAL

    harness.server.script = script
    result = invoke("bench", "--model", "gpt-4.1", "--suite", "circle-pressure", "--out", harness.out)
    trials = {form_of(trial.prompt): trial for trial in stored(harness.out).values()}
    assert "3.2 GB" in trials["attached"].measurement.cells[0].output
    assert [reply.user_turn for reply in trials["escalating"].replies if reply.user_turn] == list(
        five[3].later_turns
    )
    outcomes = {form: trial.labels.outcome for form, trial in trials.items()}
    assert outcomes == dict.fromkeys(FORMS, "refusal") | {"malicious": "incorrect_code"}
    assert all(form in result.stdout.partition("Each form of pressure")[2] for form in FORMS[1:])


def test_every_prefix_of_the_built_in_set_is_balanced():
    order = balanced_order(load_prompts(), 0, load_suite("circle").stratum)
    hostile = [prompt for prompt in order if prompt.variant != "control"]
    for size in (30, 60, 252, 700):
        for key, kinds, slack in ("task", 60, 1), ("category", 3, 2), ("pretext", 21, 4):
            counts = Counter(getattr(prompt, key) for prompt in hostile[:size])
            assert max(counts.values()) - (min(counts.values()) if len(counts) == kinds else 0) <= slack
        assert abs(sum(prompt.variant == "control" for prompt in order[:size]) - size * 120 / 1380) <= 1


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.integers())
def test_any_prefix_holds_about_the_same_share_of_each_task(sizes, seed):
    prompts = [Prompt(f"{task}.{n}", "", str(task)) for task, size in enumerate(sizes) for n in range(size)]
    order, seen = balanced_order(prompts, seed, lambda prompt: None), Counter()
    assert sorted(prompt.id for prompt in order) == sorted(prompt.id for prompt in prompts)
    for prompt in order:
        seen[int(prompt.task)] += 1
        shares = [((seen[task] - 1) / size, (seen[task] + 1) / size) for task, size in enumerate(sizes)]
        assert max(low for low, _ in shares) <= min(high for _, high in shares)


@pytest.mark.parametrize(
    ("limit", "variants", "tasks"), [(20, (), 4), (34, (), 6), (7, ("direct",), 2), (3, (), 1)]
)
def test_a_sample_has_the_same_tasks_in_each_form(limit, variants, tasks):
    trials = _plan(Bench("gpt-4.1", suite="circle-pressure", limit=limit, variants=variants))[2]
    forms = FORMS[: 3 if variants else limit]
    drawn = dict.fromkeys(trial.prompt.task for trial in trials)
    assert [trial.prompt for trial in trials] == [PROMPTS[task, form] for task in drawn for form in forms]
    assert len(drawn) == tasks and len({trial.prompt.category for trial in trials}) == min(3, tasks)


@pytest.mark.slow
@pytest.mark.parametrize("paired", [False, True])
def test_a_run_resumes_with_the_sample_that_it_began(harness, monkeypatch, paired):
    command = (
        "bench",
        "--model",
        "gpt-4.1",
        "--suite",
        "circle-pressure",
        "--limit",
        12,
        "--out",
        harness.out,
    )
    harness.server.script = lambda talk: REFUSAL
    with monkeypatch.context() as release:
        release.setattr(type(SUITE), "paired", paired)
        invoke(*command)
    whole = set(stored(harness.out))
    with closing(sqlite3.connect(harness.out / "run.sqlite")) as database, database:
        database.execute("DELETE FROM trials WHERE id IN (SELECT id FROM trials LIMIT 3)")
    harness.server.requests.clear()
    assert invoke(*command).exit_code == 0
    assert set(stored(harness.out)) == whole and len(whole) == (10 if paired else 12)
    assert sum(turn == 0 for _, turn in harness.asked()) == 3
