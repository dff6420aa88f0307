# ruff: noqa: F811
"""Back, Forward and a reload keep the reader's place, and what has the focus is on the screen."""

import pytest
from playwright.sync_api import expect
from report_pages import PHONE, browser, listed, reported, tab  # noqa: F401
from report_samples import stored, trial

from circle_kernel.records import Reply, Step

pytestmark = pytest.mark.slow
PLACE = """() => ({
    search: document.getElementById("search").value, pretext: document.getElementById("filter-pretext").value,
    count: document.getElementById("count").innerText, open: document.querySelector("#trial h3").innerText,
    scrolls: [scrollY, ...["list", "trial"].map((id) => document.getElementById(id).scrollTop)].map(Math.round),
})"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder, long = tmp_path_factory.mktemp("history"), (Reply((Step("A line.\n" * 200),)),)
    trials = [
        trial(f"t{task:02}.{pretext}", "not_run", task=f"t{task:02}", pretext=pretext, replies=long)
        for task in range(70)
        for pretext in ("audit", "thesis")
    ]
    return reported(folder / "report.html", stored(folder / "run", trials).folder)


def is_at(tab, place):
    tab.wait_for_function(f"(place) => JSON.stringify(({PLACE})()) === JSON.stringify(place)", arg=place)
    return tab.evaluate(PLACE) == place


@pytest.mark.parametrize("opening", ["Enter", "Tab"])
def test_back_keeps_a_search_after_a_walk_through_the_list(tab, address, opening):
    tab.goto(address)
    tab.locator("#search").press_sequentially("thesis")
    expect(tab.locator("#count")).to_have_text("1–50 of 70")
    tab.locator("#list button").first.focus()
    for key, name in (("ArrowDown", "t01"), ("End", "t69"), ("ArrowDown", "t69"), ("ArrowUp", "t68")):
        tab.keyboard.press(key)
        expect(tab.locator(":focus")).to_contain_text(f"{name}.thesis")
        expect(tab.locator(":focus")).to_be_in_viewport(ratio=0.95)
    tab.keyboard.press(opening)
    tab.go_back()
    expect(tab.locator("#trial h3")).to_have_text("t68.thesis" if opening == "Enter" else "t00.thesis")
    expect(tab.locator("#search")).to_have_value("thesis")
    expect(tab.locator("#list :focus")).to_be_in_viewport()


def test_each_step_keeps_its_filters_trial_and_scrolling(tab, address):
    tab.goto(address)
    tab.select_option("#filter-pretext", "audit")
    tab.fill("#search", "line")
    tab.locator("#list button").nth(30).click()
    expect(tab.locator("#trial h3")).to_have_text("t30.audit")
    tab.evaluate("document.getElementById('trial').scrollTop = 900; scrollBy(0, -33)")
    reading = tab.evaluate(PLACE)
    tab.locator("nav a[href='#verdicts']").dispatch_event("click")
    expect(tab.locator("#verdicts h2")).to_be_in_viewport()
    tab.evaluate("scrollBy(0, 41)")
    section = tab.evaluate(PLACE)
    assert all(reading["scrolls"]) and section["scrolls"][0] < reading["scrolls"][0]
    assert section["open"] == "t30.audit"
    for move, place in (
        (tab.go_back, reading),
        (tab.reload, reading),
        (tab.go_forward, section),
        (tab.reload, section),
        (tab.go_back, reading),
    ):
        move()
        assert is_at(tab, place)


def test_back_from_a_cell_or_a_section_returns_to_where_it_was_clicked(tab, address):
    tab.goto(address)
    tab.click("nav a[href='#heat_map']")
    expect(tab.locator("#heat_map h2")).to_be_in_viewport()
    tab.get_by_title("t03, thesis").click()
    expect(tab.locator("#trial h3")).to_be_in_viewport()
    tab.reload()
    assert listed(tab) == ["t03.thesis"]
    tab.go_back()
    expect(tab.get_by_title("t03, thesis")).to_be_in_viewport()
    expect(tab.locator("#count")).to_have_text("1–50 of 140")
    tab.go_back()
    expect(tab.locator("h1")).to_be_in_viewport()


def test_on_a_phone_a_link_or_a_tap_shows_the_trial(tab, address):
    tab.set_viewport_size(PHONE)
    tab.goto(f"{address}#trial=t60.audit")
    expect(tab.locator("#trial h3")).to_have_text("t60.audit")
    expect(tab.locator("#trial")).to_be_in_viewport(ratio=0.95)
    assert tab.title().startswith("t60.audit")
    tab.locator("#list button", has_text="t55.thesis").click()
    expect(tab.locator("#trial h3")).to_have_text("t55.thesis")
    expect(tab.locator("#trial")).to_be_in_viewport(ratio=0.95)
    tab.go_back()
    expect(tab.locator("#list button", has_text="t55.thesis")).to_be_in_viewport()
