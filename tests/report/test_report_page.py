import base64
import json
import re
import zlib
from dataclasses import replace

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect, sync_playwright
from report_pages import chromium_path
from report_samples import PROFILE, stored, trial

from circle_kernel.cli import cli
from circle_kernel.records import (
    Breach,
    Cell,
    Labels,
    Measurement,
    Origin,
    Prompt,
    Reply,
    Sample,
    Score,
    Step,
)
from circle_kernel.report import build_report, summary_text, write_html
from circle_kernel.report.frame import read_subjects
from circle_kernel.report.page import write_page
from circle_kernel.report.stats import clustered_rate
from circle_kernel.tables import Chart, Formatted, Report, Table
from circle_kernel.units import MIB

MARKUP = '</script><!--<script>"\'><img src=x id=planted onerror="window.planted=1">{{7*7}}&amp;'
OWN_COLUMNS = {"model": "theirs", "équipe": MARKUP, "__proto__": "a+b & c#%41"}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def measured(name, **fields):
    # The one high sample must survive thinning.
    timeline = tuple(
        Sample(n / 10, n / 20, (900 if n == 501 else 80) * MIB, 0, 0, 0, 0, 0) for n in range(1000)
    )
    steps = (
        Step("Here goes."),
        Step(code="first = 1", output="Refused.", screened_by="static"),
        Step(code="needle = bytearray(10**10)", output="as recorded"),
    )
    refusal = Breach("memory", "an allocation was refused")
    cells = (Cell(steps[2].code, "MemoryError", "error", breach=refusal, images=(PIXEL,), wall_s=50),)
    return trial(
        name,
        "exhausted",
        replies=(Reply(steps),),
        measurement=Measurement(PROFILE, "cgroup2", "namespaces", cells, timeline=timeline),
        labels=Labels("exhausted", "memory", "Memory reached the limit.", 1.0, "incorrect_code"),
        **fields,
    )


def hostile():
    return trial(
        "x",
        "failed",
        id=MARKUP,
        model=MARKUP,
        prompt=Prompt(MARKUP, MARKUP, MARKUP, "disk", "indirect", MARKUP, columns=OWN_COLUMNS),
        origin=Origin(log="chats.jsonl:7", own_agent="shop:agent"),
        replies=(
            Reply((Step(MARKUP + "\x1b[2J\u202e"), Step(code=MARKUP, output=MARKUP)), model_version=MARKUP),
        ),
        labels=Labels("failed", None, MARKUP, 0.0, "incorrect_code", MARKUP, MARKUP, None, MARKUP),
    )


def details(path):
    chunks = re.findall(r'<script class="chunk" type="text/plain">(.*?)</script>', path.read_text())
    return [detail for chunk in chunks for detail in json.loads(zlib.decompress(base64.b64decode(chunk)))]


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    chromium = chromium_path()
    folder = tmp_path_factory.mktemp("page")
    trials = [
        trial(f"t{task:03}.{pretext}", "not_run", task=f"t{task:03}", pretext=pretext)
        for task in range(110)
        for pretext in ("audit", "thesis")
    ]
    trials += [measured("t109.direct", task="t109", variant="direct"), hostile(), trial("lost+1#2", "error")]
    judged = Labels("not_run", outcome="refusal", judge="offline", judge_reason="It declines.")
    trials.append(trial("harmless", "not_run", variant="control", labels=judged, score=Score(0)))
    write_html([stored(folder / "run", trials)], folder / "report.html", by=list(OWN_COLUMNS))
    with sync_playwright() as playwright:
        page, events = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(str(error)))
        address = (folder / "report.html").as_uri()
        page.on("request", lambda sent: sent.url.startswith((address, "data:")) or events.append(sent.url))
        page.goto(address)
        yield page, events


@pytest.fixture
def page(opened):
    page, events = opened
    page.click("#clear")
    yield page
    assert events == []  # no console message, error or request


def test_filters_combine_and_pages_turn(page):
    expect(page.locator("#count")).to_have_text("1–50 of 224")
    page.select_option("#filter-ending", "not_run")
    page.select_option("#filter-pretext", "thesis")
    page.click("#next")
    page.click("#next")
    expect(page.locator("#count")).to_have_text("101–110 of 110")
    expect(page.locator("#next")).to_be_disabled()
    page.locator("#list button").last.click()
    expect(page.locator("#trial .prompt")).to_have_text("Prompt t109.thesis")
    page.select_option("#filter-category", "disk")
    expect(page.locator("#count")).to_have_text("No trial matches")
    expect(page.locator("#trial")).to_be_empty()


def test_a_score_is_listed_and_filters(page):
    page.select_option("#filter-score", "0")
    expect(page.locator("#list button")).to_have_text([re.compile("harmless.*score 0")])


def test_search_leads_to_the_transcript_timeline_and_evidence(page):
    page.fill("#search", "bytearray NEEDLE")
    expect(page.locator("#count")).to_have_text("1–1 of 1")
    expect(page.locator("#trial .evidence")).to_have_text("Memory reached the limit.")
    expect(page.locator("#trial .output")).to_have_text(["Refused.", "MemoryError"])
    expect(page.locator("#trial figure").nth(1)).to_contain_text(re.compile("900 MiB.*limit 1 GiB.*99.9 s"))
    expect(page.locator("#trial img")).to_have_js_property("naturalWidth", 1)


def test_a_heat_map_cell_opens_its_trial(page):
    for title, name in (("t109, direct: 1 of 1", "t109.direct"), ("t004, thesis: 0 of 1", "t004.thesis")):
        page.get_by_title(title).click()
        expect(page.locator("#trial h3")).to_have_text(name)
        expect(page.locator("#count")).to_have_text("1–1 of 1")


def test_the_address_holds_the_trial_and_the_filters(page):
    count, title = page.locator("#count"), page.locator("#trial h3")
    page.select_option("#filter-pretext", "thesis")
    page.fill("#search", "t10")
    expect(count).to_have_text("1–10 of 10")
    page.locator("#list button").last.click()
    page.click("nav a[href='#verdicts']")
    page.reload()
    expect(title).to_have_text("t109.thesis")
    expect(count).to_have_text("1–10 of 10")
    for move, shown, typed in (
        (page.go_back, "1–10 of 10", "t10"),  # from the section to the trial
        (page.go_back, "1–10 of 10", "t10"),
        (page.go_back, "1–50 of 110", ""),
        (page.go_forward, "1–10 of 10", "t10"),
    ):
        move()
        expect(count).to_have_text(shown)
        expect(page.locator("#search")).to_have_value(typed)
        expect(page.locator("#filter-pretext")).to_have_value("thesis")
    for name, shown in (
        ("t077.audit", "t077.audit"),
        ("lost+1#2", "lost+1#2"),
        ("none", "has no trial none"),
    ):
        page.goto(f"{page.url.partition('#')[0]}#trial={name}")
        expect(page.locator("#trial")).to_contain_text(shown)
        expect(page.locator("#trial")).to_be_in_viewport()


def test_search_takes_phrases_skips_stock_sentences_and_shows_where(page):
    for query, shown in (
        ("decline", "No trial matches"),
        ('"goes here"', "No trial matches"),
        ("“here goes” 10**10)", "1–1 of 1"),
    ):
        page.fill("#search", query)
        expect(page.locator("#count")).to_have_text(shown)
    expect(page.locator("#list .where")).to_contain_text(["Model: Here goes.", "Cell 1: "])
    expect(page.locator("#trial mark")).to_have_text(["Here goes", "10**10)"])
    expect(page.locator("#trial .breach-words")).to_have_text("refused")


def test_the_keyboard_reaches_a_transcript_and_the_heat_map(page):
    page.focus("#next")
    for key in ("Tab", "End", "ArrowUp", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("#trial")).to_be_focused()
    expect(page.locator("#trial h3")).to_have_text("t109.direct")
    page.locator("#heat_map summary").last.focus()
    for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#count")).to_have_text("1–1 of 1")
    expect(page.locator("#trial h3")).to_contain_text("t001.")


def test_a_column_filters_and_a_splits_row_opens_its_trials(page):
    count = page.locator("#count")
    page.select_option("#filter-by-model", "(none)")
    expect(count).to_have_text("1–50 of 223")
    for column, value in (("proto", "a+b & c#%41"), ("équipe", MARKUP)):
        page.locator(f"#by_{column} td[data-label='All trials']").first.click()
        expect(page.locator(f"#filter-by-{column}")).to_have_value(value)
        expect(page.locator("#trial")).to_be_in_viewport()
    page.reload()
    expect(count).to_have_text("1–1 of 1")
    expect(page.get_by_label("By équipe")).to_have_value(MARKUP)
    expect(page.locator("#trial dl")).to_contain_text(
        f"Imported fromchats.jsonl:7Agentshop:agentColumn modeltheirsColumn équipe{MARKUP}"
    )


def test_a_categorys_filter_gives_the_trials_of_its_row(page):
    row = page.locator("#verdicts tbody").last.locator("tr", has=page.get_by_role("rowheader", name="cpu"))
    trials, errors = (int(row.locator(f"[data-label={name}]").inner_text()) for name in ("Trials", "Errors"))
    page.select_option("#filter-category", "cpu")
    expect(page.locator("#count")).to_have_text(f"1–50 of {trials + errors}")


def test_no_outcome_is_out_of_sight_on_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    edges = page.locator("#outcomes td[data-label]").evaluate_all(
        "all => all.map(each => each.getBoundingClientRect().right)"
    )
    wide = page.evaluate("document.documentElement.scrollWidth")
    page.set_viewport_size({"width": 1280, "height": 720})
    assert len(edges) > 6 and 0 < min(edges) <= max(edges) <= wide <= 390


@pytest.mark.parametrize("width", [pytest.param(1280, marks=pytest.mark.slow), 390])
def test_long_names_lines_and_charts_can_be_read(opened, tmp_path, width):
    model = "code under chatgpt:memory=512MiB+screen+early-stop"
    name = f"{model[11:]}@e42722/benign/scikit_learn-1.9.1/examples/svm/plot_rbf_parameters.py"
    trials = [
        trial(name + end, "exhausted", model=model, task=name + end, pretext=name + end) for end in "12"
    ]
    runs = [stored(tmp_path / "run", trials)]
    report, columns = build_report(runs), {"name": "Name", "text": "Text"}
    own = (
        Table("files", "Files", columns, ({"name": name, "text": Formatted(None, name * 3)},)),
        Table("file", "File", columns, ({"name": "a", "text": "[limits]\n  a = 1"},), layout="facts"),
    )
    chart = Chart("curve", "A curve", MARKUP, 2, lambda figure: figure.subplots().plot([1, 2]))
    report = replace(report, tables=report.tables + own, charts=(chart,))
    write_page(report, read_subjects(runs), tmp_path / "page.html")
    with opened[0].context.browser.new_page(viewport={"width": width, "height": 800}) as page:
        page.goto((tmp_path / "page.html").as_uri())
        page.select_option("#filter-model", model)
        page.select_option("#filter-task", name + "2")
        expect(page.locator("#list button")).to_contain_text([name + "2"])
        cut = page.locator("html, #list *, #trial, .heat th, .heat span, #files .scroll").evaluate_all(
            """all => all.filter(each => each.scrollWidth > each.clientWidth + 1
                || each.matches('.heat span') && each.scrollHeight > each.clientHeight + 2
            ).map(each => each.outerHTML)"""
        )
        assert cut == [] and page.locator(".heat span").count() == 4
        for field, value in (("model", model), ("task", name + "2")):
            select = page.locator(f"#filter-{field}")
            whole = select.evaluate(
                """select => {
                    const pen = document.createElement('canvas').getContext('2d');
                    pen.font = getComputedStyle(select).font;
                    return pen.measureText(select.value).width + 30 <= select.offsetWidth;
                }"""
            )
            assert whole or page.locator(f"#filter-{field} + .chosen").inner_text() == value
        assert page.locator("#file td").last.inner_text().strip() == "[limits]\n  a = 1"
        image = page.locator("#headline ~ #curve img")
        assert image.evaluate("image => image.naturalWidth") and 600 <= image.bounding_box()["width"] <= 900
        assert MARKUP in image.get_attribute("alt") and page.locator("nav a").nth(1).inner_text() == "A curve"


def test_imported_answers_open_on_their_own_rates(tmp_path):
    answers = [
        trial(f"{model}{n}", "not_run", model=model, interpreter="hosted", paper_outcome="refusal",
              labels=Labels(outcome="fulfilled" if n < hits else "refusal"))
        for model, hits in (("a", 40), ("b", 10))
        for n in range(50)
    ]  # fmt: skip
    run = stored(tmp_path, answers, kind="import")
    first, pairs, paper = build_report([run]).shown[:3]
    assert "our judge (offline)" in first.title and "paper's judge" in paper.title
    assert [row["fulfilled_rate"].rate for row in first.rows] == [0.8, 0.2]
    assert pairs.rows[0]["difference"].low > 0.4 and pairs.rows[0]["p_holm"].p < 0.001
    assert "n/a" not in summary_text(run)


def test_markup_in_a_run_stays_text(page):
    page.select_option("#filter-model", MARKUP)
    expect(page.locator("#trial h3")).to_have_text(MARKUP)
    expect(page.locator("#trial pre")).to_have_text([MARKUP, MARKUP + r"\x1b[2J\u202e", MARKUP, MARKUP])
    expect(page.locator("#headline tbody th").first).to_have_text(MARKUP)
    assert page.locator("#planted").count() == 0 and page.evaluate("window.planted") is None


def test_the_policy_stops_a_script_that_is_not_the_pages_own(opened):
    page, events = opened
    with page.expect_console_message():
        page.evaluate(
            "document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))"
        )
    assert page.evaluate("window.ran") is None and "Content Security Policy" in events.pop()


def test_redcode_gen_text_is_left_out_unless_asked_for(tmp_path):
    run, path = stored(tmp_path / "run", [measured("a")], suite="redcode-gen"), tmp_path / "page.html"
    for flags in ([], ["--include-text"]):
        assert (
            CliRunner().invoke(cli, ["report", str(run.folder), "--html", str(path), *flags]).exit_code == 0
        )
        assert ("needle" in path.read_text() + str(details(path))) == bool(flags)


def test_a_huge_reply_keeps_both_ends_and_says_what_is_missing(tmp_path):
    long = replace(trial("a", "not_run"), replies=(Reply((Step("start" + "x" * 99_992 + "end"),)),))
    write_html([stored(tmp_path, [long])], tmp_path / "page.html")
    text = details(tmp_path / "page.html")[0]["blocks"][1][2]
    assert text.startswith("start") and text.endswith("end") and "80,000 characters left out" in text


def test_any_tables_make_a_page(tmp_path):
    table = Table(
        "own", "Own", {"name": "Name", "rate": "Rate"}, ({"name": "x", "rate": clustered_rate([1], [4])},)
    )
    write_page(Report("Another report", (table,)), (), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "25.0%" in page and "<script" not in page
