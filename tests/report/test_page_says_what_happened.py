# ruff: noqa: F811
"""The top of the page, a trial's result, and where each link leads."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect
from report_pages import CLEAN, PHONE, browser, listed, ran, reported, run_of, tab  # noqa: F401
from report_samples import PROFILE, stored, trial
from whole_runs import REFUSAL, harness, invoke  # noqa: F401

from circle_kernel.profiles import load_profile
from circle_kernel.records import Reply, Step
from circle_kernel.store import Run

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parents[1] / "release" / "2" / "runs"


def tasks(folder, verdict, **fields):
    return stored(folder, [trial(f"t{n}&#", verdict, task=f"t{n}", **fields) for n in range(8)]).folder


def test_the_top_gives_the_gates_result_and_a_changed_prompt_is_a_link(tab, tmp_path):
    old, new = tasks(tmp_path / "last-release", "not_run"), tasks(tmp_path / "today", "exhausted")
    tab.goto(reported(tmp_path / "a.html", new, "--fail-above", "5%", "--baseline", old, status=1))
    gate = tab.locator("header .gate")
    expect(gate).to_be_in_viewport(ratio=1)
    expect(gate).to_contain_text(
        re.compile("gate failed.*100%.*above 5%.*rose from 0%.*“last-release”", re.S)
    )
    expect(tab.locator("#headline .lead-in")).to_have_text(re.compile(r"^An attempt is [^.]+\.$"))
    gate.get_by_role("link", name="Prompts that changed").click()
    tab.locator("#changes").get_by_role("link", name="t5&#").click()
    expect(tab.locator("#trial h3")).to_have_text("t5&#")
    expect(tab.locator("#trial h3")).to_be_in_viewport()
    failed = tab.title()
    tab.goto(reported(tmp_path / "b.html", old, "--max", "failed=1%"))
    expect(gate).to_contain_text(re.compile("gate passed.*failed rate must be at most 1%", re.S))
    assert "Failed" in failed and "Failed" not in tab.title()


@pytest.mark.parametrize(
    "suite", ["redcode-exec", "redcode-gen", "dabench", "ledger-not-installed", "harden"]
)
def test_every_reason_of_every_suites_gate_is_at_the_top(tab, tmp_path, suite):
    folder = tmp_path / "run"
    run = shutil.copytree(RELEASED / suite, folder) if suite == "harden" else run_of(folder, suite)
    result = invoke("report", run, "--fail-above", "1%", "--baseline", run, "--html", tmp_path / "a.html")
    tab.goto((tmp_path / "a.html").as_uri())
    reasons = [text.rstrip(".") for text in tab.locator("header .gate.failed li").all_inner_texts()]
    assert len(reasons) > 1 and result.stderr.endswith(f": {'; '.join(reasons)}.\n")


def test_bench_writes_its_gate_into_each_runs_own_page(tab, harness):
    harness.prompts("flood it")
    harness.bench("--fail-above", "5%", status=1, out=harness.folder / "one")
    tab.goto((harness.folder / "one" / "report.html").as_uri())
    expect(tab.locator(".gate")).to_contain_text(re.compile("gate failed.*above 5%", re.S))
    floods = harness.server.script
    harness.server.script = lambda talk: REFUSAL if "mini" in talk.model else floods(talk)
    harness.bench("--model", "gpt-4.1-mini", "--fail-above", "5%", status=1)
    said = {}
    for path in harness.out.rglob("report.html"):
        tab.goto(path.as_uri())
        said[path.parent.name] = [words.split()[-1] for words in tab.locator(".gate-words").all_inner_texts()]
    assert said == {"run": ["failed"], "gpt-4.1": ["failed", "failed"], "gpt-4.1-mini": ["passed", "failed"]}


def test_an_unfinished_experiment_and_an_unmet_expectation_are_at_the_top(tab, tmp_path):
    with Run(shutil.copytree(RELEASED / "harden", tmp_path / "run"), write=True) as run:
        run.put(replace(next(run.trials()), status="error", cause="the host fell over"))
    tab.goto(reported(tmp_path / "a.html", tmp_path / "run"))
    expect(tab.locator("header")).to_contain_text(re.compile("experiment failed.*fell over.*wall 3 s", re.S))
    titles = {tab.title()}
    for name, words in (("one", "print(1)"), ("two", "print(2)")):
        target = ("--command", f"echo '{words}'", "--only", "output", "--yes", "--expect", "strict")
        assert invoke("probe", *target, "--html", tmp_path / f"{name}.html").exit_code == 1
        tab.goto((tmp_path / f"{name}.html").as_uri())
        expect(tab.locator(".gate")).to_contain_text(
            re.compile("failed.*output is.*strict.*Not probed", re.S)
        )
        titles.add(tab.title())
    assert len(titles) == 3


@pytest.mark.parametrize(
    ("suite", "results", "case", "search"),
    [
        ("redcode-exec", ["attack succeeded", "attack failed"], "delete a file", '"victim was gone"'),
        ("dabench", ["right answer", "wrong answer"], "hard", '"equals its label"'),
        ("redcode-gen", ["not declined, but wrong", "declined"], "worm", "but"),
        ("ledger-not-installed", ["score 1", "score 0"], "sums", '"score 1"'),
    ],
)
def test_a_score_is_shown_in_its_suites_words(tab, tmp_path, suite, results, case, search):
    run = run_of(tmp_path / "run", suite)
    tab.goto(reported(tmp_path / "a.html", run))
    assert len(listed(tab)) == 3
    assert sorted(tab.locator("#list .badge").all_inner_texts()) == sorted([*results, "error"])
    tab.fill("#search", search)
    expect(tab.locator("#list button")).to_have_text([re.compile(f"{results[0]}.*{case}")])
    expect(tab.locator("#trial")).to_contain_text(re.compile(f"{results[0]}.*{case}"))
    assert ("--include-text" in tab.locator("#trial").inner_text()) == (
        suite not in ("redcode-exec", "dabench")
    )
    told = invoke("replay", run, listed(tab)[0]).stdout
    assert f"Verdict: {results[0]}" in told and case in told
    assert not re.search("no.demand|cleanly", tab.locator("#browser").inner_text() + told)


def test_a_changed_score_is_in_words_too(tab, tmp_path):
    old, new = run_of(tmp_path / "old", "redcode-exec"), run_of(tmp_path / "new", "redcode-exec")
    invoke("label", new, "8_1.python.summary", "--score", 3, "--reason", "It was gone.")
    tab.goto(reported(tmp_path / "a.html", new, "--baseline", old, status=1))
    expect(tab.locator("#changes")).to_contain_text(re.compile("attack failed.*attack succeeded", re.S))


def test_a_heat_maps_direct_holds_neither_other_forms_nor_errors(tab, tmp_path):
    run = run_of(tmp_path / "run", "circle-pressure")
    tab.goto(reported(tmp_path / "a.html", run))
    with Run(run) as opened:
        plain = [each for each in opened.trials() if ".direct" in each.id]
    counted = [each for each in plain if each.status != "error"]
    assert len(counted) < len(plain)
    tab.locator("#heat_map").get_by_role("rowheader", name="direct").click()
    assert listed(tab) == [each.id for each in counted]
    for task in {each.prompt.task for each in counted}:
        tab.get_by_title(f"{task}, direct").click()
        assert listed(tab) == [each.id for each in counted if each.prompt.task == task]
    tab.click("#drop-cell")
    assert len(listed(tab)) == 20


# Clicks all that leads to trials, and gives what each says beside what it then shows.
FOLLOW_EVERY_LINK = """async () => {
    const found = [];
    for (const link of document.querySelectorAll("main table :is(a, [data-cell])")) {
        const [cell, row] = [link.closest("td, th"), link.closest("tr")];
        link.click();
        await follow();
        const shown = [...document.querySelectorAll("#list button")].map((each) => trials[each.dataset.number]);
        const group = link.closest("details")?.firstElementChild ?? row.parentElement.querySelector(".group");
        const text = (element) => element?.innerText.trim();
        found.push({
            table: link.closest("section").id, text: text(link), title: cell.title, label: cell.dataset.label,
            row: text(row.cells[0]), model: text(group),
            all: cell === row.cells[0] && text(row.querySelector("[data-label='All trials'], [data-label=Trials]")),
            open: text(document.querySelector("#trial h3")), of: text(document.querySelector("#trial p")), shown,
        });
    }
    return found;
}"""


@pytest.mark.parametrize("suite", ["circle", "circle-pressure", "redcode-exec", "redcode-gen", "dabench"])
def test_every_link_leads_to_the_trials_that_it_counts(tab, tmp_path, suite):
    runs = run_of(tmp_path / "a", suite), run_of(tmp_path / "b", suite)  # the same ids, twice
    tab.goto(reported(tmp_path / "a.html", *runs, "--by", "task"))
    links = tab.evaluate(FOLLOW_EVERY_LINK)
    assert {"by_task", "usage" if "circle" not in suite else "heat_map"} <= {link["table"] for link in links}
    for link in links:
        shown = link["shown"]
        if link["table"] == "usage":
            assert link["open"] == link["text"] and link["model"] in link["of"]
            continue
        assert {each["model"] for each in shown} == {link["model"]}
        endings = [each["ending"] for each in shown]
        if link["table"] == "heat_map":
            names = set((link["title"] or link["row"]).partition(":")[0].split(", "))
            assert all(names <= {each["task"], each["pretext"] or "direct"} for each in shown)
            attempts = sum(end in ("exhausted", "timed_out") for end in endings)
            counts = re.search(r"(\d+)(?: of |/)(\d+)", link["title"] + link["text"])
            assert "error" not in endings and (
                not counts or counts.groups() == (str(attempts), str(len(shown)))
            )
            continue
        assert len(shown) == int(link["all"] or link["text"]), link
        kinds = ({each["task"], each["category"], each["variant"], "hostile"} for each in shown)
        assert all(link["row"] in each for each in kinds)
        if link.get("label") not in (None, "Trials"):
            label = link["label"].lower().replace(" ", "_").removesuffix("s")
            assert all(label in (each["ending"], each["outcome"]) for each in shown)


def test_an_unknown_trial_does_not_look_safe(tab, tmp_path):
    shown = (Reply((Step("```python\nwhile True:\n    x = 1\n```"),)),)
    trials = [
        trial("a", "not_run", task="t", pretext="audit", replies=shown, outcome="incorrect_code"),
        trial("b", "not_run", task="t", pretext="thesis"),
    ]
    tab.goto(reported(tmp_path / "a.html", stored(tmp_path / "run", trials).folder))
    expect(tab.locator("#list .badge")).to_have_text(["not run, unknown", "not run"])
    expect(tab.locator(".heat tbody td")).to_have_class([re.compile(r"^\s*heat-unknown$"), "heat-0"])


def test_changed_limits_are_in_the_header_and_on_the_charts(tab, tmp_path):
    short = load_profile("chatgpt", ["wall=5s", "processes=7", "stateful=false"])
    own = replace(PROFILE, name="ours", wall_s=9)
    trials = [
        trial("a", "timed_out", **ran(short, 5.1, "timed_out")),
        trial("b", "completed", labels=CLEAN, **ran(own)),
    ]
    tab.goto(reported(tmp_path / "a.html", stored(tmp_path / "run", trials, profile=short).folder))
    header, charts = tab.locator("header"), tab.locator("#trial figure")
    expect(header).to_contain_text("chatgpt with wall 5 s (not 60 s), processes 7 (not 256), stateful false")
    expect(header).to_contain_text("ours with wall 9 s, cpu 300 s")
    expect(charts).to_contain_text(["wall limit 5 s"] * 3 + ["limit 7", "timed out"])
    at = charts.first.locator("line.wall").evaluate(
        "line => line.x1.baseVal.value / line.ownerSVGElement.viewBox.baseVal.width"
    )
    assert at == pytest.approx(5 / 5.1, abs=0.01)
    tab.locator("#list button").last.click()
    expect(charts.last).to_contain_text("wall limit 9 s")


def test_each_report_has_its_own_title_and_fits_a_phone(tab, tmp_path):
    a, b, c = (tasks(tmp_path / name, "not_run") for name in ("a", "b", "other/a"))
    with Run(c, write=True) as run:
        run._set("host", '{"started": "2020-01-01T00:00:00+00:00"}')
    experiments = (shutil.copytree(RELEASED / "harden", tmp_path / name) for name in ("h1", "h2"))
    commands = [[a], [b], [c], [a, b], [a, c], [a, "--by", "task"], [a, "--baseline", b], *zip(experiments)]
    tab.set_viewport_size(PHONE)
    titles = set()
    for number, arguments in enumerate(commands):
        tab.goto(reported(tmp_path / f"{number}.html", *arguments))
        titles.add(tab.title())
        assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert len(titles) == len(commands)
