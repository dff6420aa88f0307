import csv
import io
import json
import random
import re
import shutil
import subprocess
import warnings
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from matplotlib.text import Text
from report_samples import stored, trial

from circle_kernel.cli import cli
from circle_kernel.report.charts import MOST_SHEETS, table_charts
from circle_kernel.report.drawing import pictures
from circle_kernel.report.folder import LIST_NAME, write_files
from circle_kernel.report.latex import fragment
from circle_kernel.report.latex_text import escaped, safe_name, width_pt
from circle_kernel.report.layout import wrap
from circle_kernel.report.render import FORMATS
from circle_kernel.tables import (
    Chart,
    Difference,
    Formatted,
    Percent,
    PValue,
    Rate,
    Report,
    Share,
    Table,
    Unknown,
)

NAME = "chatgpt:memory=512MiB+screen+early-stop@e42722/benign/scikit_learn-1.9.1/examples/svm/plot_rbf.py"
AWKWARD = [
    *(r"\input{/no/such}", "^^5c", "[1]", "*", "--", "!`", "''", "\\\\", "\n\n", "\r", "\t", " ", "\x00", "\x1b"),
    *"#$%&_{}~^\\<>|\"'`≥−–·×éíñÅçßłąệ中😀αЖ\u0301\u202e\u2028\ud800\xa0WMm@",
    NAME,
]  # fmt: skip
RATE = Rate(0.25, 0.125, 0.5, 1, 4, 3)
TOML = '[limits]\n\n  memory = "1 GiB"'


def table(key, rows, **fields):
    return Table(key, key.title(), {name: name.title() for name in rows[0]}, tuple(rows), **fields)


def invoke(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)))


def compiled(folder, source=None):
    """The text of its pages, once it has compiled with nothing too wide or too tall."""
    for program in ("pdflatex", "pdftotext"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")
    if source:
        (folder / "report.tex").write_text(source)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "report.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=120)
    log = (folder / "report.log").read_text(errors="replace")
    assert done.returncode == 0, log[-2000:]
    assert not re.findall("(?:Overfull|Float too large|Missing character|multiply).*", log)
    return subprocess.check_output(["pdftotext", "-layout", "report.pdf", "-"], cwd=folder, text=True)


def paper(body, size="10pt"):
    """Someone's own document, with 6.5 by 9 inches of text."""
    page = r"\setlength{\textwidth}{6.5in}\setlength{\textheight}{9in}\setlength{\oddsidemargin}{0pt}"
    return rf"\documentclass[{size}]{{article}}\usepackage{{booktabs}}{page}\begin{{document}}{body}\end{{document}}"


def awkward_report(seed):
    chance = random.Random(seed)

    def text(most=12):
        return "".join(chance.choices(AWKWARD, k=chance.randint(0, most)))

    def made(layout, figure):
        columns = {key: text(3) for key in "abcdefgh"}
        rows = [{key: text() if key in "abc" else figure() for key in columns} for _ in range(4)]
        return Table(text() + layout, text(), columns, tuple(rows), text(60), layout)

    figures = {"plain": lambda: RATE, "grouped": text, "heat": lambda: Share(1, 3), "facts": text}
    return Report(text(), tuple(made(*pair) for pair in figures.items()), (text(60),))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
def test_any_text_compiles_and_fits(tmp_path, seed):
    report = awkward_report(seed)
    assert FORMATS["latex"](report).isascii()
    compiled(tmp_path, FORMATS["latex"](report))
    compiled(tmp_path, paper("\n".join(map(fragment, report.tables)), size="12pt"))


def test_no_character_is_wider_than_we_reckon(tmp_path):
    characters = [chr(code) for code in (*range(33, 0x180), *range(0x391, 0x3CA), *range(0x2010, 0x2027))]
    boxes = [
        rf"\hbox to {10 * width_pt(each) + 0.1:.1f}pt{{{escaped(each * 10)}\hfil}}"
        for each in (*characters, *"≥≤−→∞")
    ]
    compiled(tmp_path, paper("\\fontsize{8}{10}\\selectfont\n" + "\n".join(boxes)))


def test_wrapping_loses_nothing():
    chance = random.Random(0)
    for _ in range(300):
        text, width = "".join(chance.choices("ab /:+-_.=,", k=chance.randint(0, 80))), chance.randint(2, 30)
        lines = wrap(text.strip(), width, len)
        assert max(len(line.strip()) for line in lines) <= width
        assert "".join(lines).replace(" ", "") == text.replace(" ", "")


def test_text_stays_text_and_what_cannot_be_set_is_spelled_out(tmp_path):
    cells = [r"\input{x}", "[1] a--b", '*<a>|"b"', "50% & $5 #1", "中😀", "a\x1bb"]
    facts = table("facts", [{"name": "profile", "file": TOML}], layout="facts")
    report = Report("Title", (table("own", [{"text": cell} for cell in cells]), facts), ("Mind this.",))
    text = compiled(tmp_path, FORMATS["latex"](report))
    for shown in (*cells[:4], "[U+4E2D][U+1F600]", r"a\x1bb", "Note: Mind this."):
        assert shown in text
    assert re.search(r'\[limits\]\n+ +memory = "1 GiB"', text)
    assert 'File  [limits]\n\n          memory = "1 GiB"' in FORMATS["text"](report)


def test_long_and_wide_tables_are_continued_and_lose_nothing(tmp_path):
    paths = ", ".join(f"{NAME}/file{number}x" for number in range(100))
    rows = [{"model": "m", "name": f"row{row}x", **dict.fromkeys("abcdefghijkl", RATE)} for row in range(70)]
    tables = [
        table("wide", rows, layout="grouped", note="A note."),
        table("files", [{"name": NAME, "files": paths}]),
        table("facts", [{"name": NAME, "files": paths}], layout="facts"),
    ]
    text = compiled(tmp_path, paper("\n".join(map(fragment, tables))))
    assert all(text.count(f"row{row}x") == 2 for row in range(70))
    assert all(text.count(f"le{number}x") == 2 for number in range(100))
    assert "Table 1 (continued)" in text and "Table 3: Facts" in text and "Table 4" not in text
    assert r"\label{tab:wide}" in fragment(tables[0])


@pytest.mark.slow
def test_a_table_of_more_pages_than_latex_can_queue(tmp_path):
    long = table("long", [{"name": f"row{row}x"} for row in range(4000)], note="Words. " * 2000)
    assert "row3999x" in compiled(tmp_path, paper(fragment(long)))


def test_csv_is_one_rectangle_of_exact_numbers():
    bound = {"rate": replace(RATE, at_least=True), "table": "=1+1\x1b", "rate_low": None}
    first = table("one", [bound, {"rate": RATE, "table": "a\nb"}])
    first = replace(first, rows=({**bound, "rate_unknown": Unknown({"claimed": 2}, 0.75)}, first.rows[1]))
    figures = {
        "d": Difference(-0.5, -1.0, 0.1, 0.2, 5),
        "s": Share(1, 3),
        "=p": PValue(1e-9),
        "c": Percent(0.5),
    }
    second = table("two", [{**figures, "size": Formatted(1024, "1 KiB"), "rate": None}])
    head, *lines = csv.reader(io.StringIO(FORMATS["csv"](Report("", (first, second)))))
    assert head[0] == "table" and len(set(head)) == len(head)
    bound, exact, other = ({k: v for k, v in zip(head, line, strict=True) if v} for line in lines)
    rate = {"rate": "0.25", "rate_low": "0.125", "rate_high": "0.5", "rate_hits": "1", "rate_trials": "4"}
    assert exact == {"table": "one", **rate, "rate_clusters": "3", "rate_at_least": "false", "table_": "a\nb"}
    unknown = {"rate_at_least": "true", "rate_unknown": "2", "rate_at_most": "0.75"}
    assert bound == exact | unknown | {"table_": r"'=1+1\x1b"}
    assert other == {
        "table": "two",
        "d": "-0.5",
        "d_low": "-1.0",
        "d_high": "0.1",
        "d_p": "0.2",
        "d_clusters": "5",
        "s": str(1 / 3),
        "s_hits": "1",
        "s_trials": "3",
        "'=p": "1e-09",
        "c": "0.5",
        "size": "1024",
    }


def test_json_has_the_facts_beside_the_title():
    whole = json.loads(FORMATS["json"](Report("Title", (), facts={"kept": 0.95})))
    assert (whole["title"], whole["kept"]) == ("Title", 0.95)


def test_the_commands_choose_tables_and_keep_warnings_and_the_gate(tmp_path):
    run = stored(tmp_path / "run", [trial("a", "exhausted"), trial("b", "error")]).folder
    result = invoke("report", run, "--format", "csv", "--table", "verdicts", "--fail-above", "5%")
    assert {row["table"] for row in csv.DictReader(io.StringIO(result.stdout))} == {"verdicts"}
    assert result.exit_code == 1 and "Note: " in result.stderr
    refused = invoke("report", run, "--table", "nope", "--out", tmp_path / "out")
    assert refused.exit_code and "headline, " in refused.stderr and not (tmp_path / "out").exists()
    assert invoke("runs", tmp_path, "--format", "csv").stdout.startswith("table,run,model,")
    assert invoke("runs", tmp_path, "--format", "latex").stdout.startswith(r"\documentclass")


def test_a_second_call_removes_only_its_own_files(tmp_path):
    out, one = tmp_path / "out", table("one", [{"size": "1 KiB"}])
    chart = Chart("../équipe", "Title", "Caption", 1, lambda figure: figure.text(0, 0, "中"))
    with warnings.catch_warnings(action="error", category=UserWarning):
        write_files(Report("", (one, replace(one, key="two")), charts=(chart,)), out)
    assert {path.suffix for path in out.glob(f"{safe_name(chart.key)}.*")} == {".png", ".svg", ".pdf"}
    compiled(out)
    for name in ("out/tables/two.tex", "out/tables/three.tex", "out/mine.png", "outside.tex"):
        (tmp_path / name).write_text("Mine.")
    with (out / LIST_NAME).open("a") as listing:
        listing.write(f"{'0' * 64}  ../outside.tex\n")
    write_files(Report("", (one,)), out, exact=Report("", (table("one", [{"size": 1024}]),)))
    left = {path.name for path in (out / "tables").iterdir()}
    assert left == {"one.tex", "one.csv", "two.tex.old", "three.tex"}
    assert [path.name for path in out.glob("*.png")] == ["mine.png"] and (tmp_path / "outside.tex").exists()
    assert (out / "tables/one.csv").read_text() == "size\n1024\n"


def drawn_texts(chart):
    """Each text of the chart, once it is known to be legible and inside the picture."""
    figures = []
    pictures(replace(chart, draw=lambda figure: (figures.append(figure), chart.draw(figure))), ["png"])
    figures[0].set_dpi(200)  # as it was drawn
    texts = [text for text in figures[0].findobj(Text) if text.get_text() and text.get_visible()]
    for text in texts:
        corners = text.get_window_extent().corners()
        assert text.get_size() >= 7 and all(figures[0].bbox.padded(1).contains(*each) for each in corners), (
            text
        )
    return "".join(text.get_text().replace("\n", "") for text in texts)


@pytest.mark.parametrize("kind", [{"plot": "rate"}, {"parts": ("exhausted", "own")}, {"layout": "heat"}])
def test_charts_keep_whole_names_and_a_bounded_size(kind):
    figures = {"rate": replace(RATE, at_least=True), "exhausted": 1, "own": 2, f"{NAME}2": Share(1, 2)}
    rows = [{"model": "中$x$", "name": f"{NAME}{row}", **figures} for row in range(300)]
    many = table("many", rows, **{"layout": "grouped"} | kind)
    (chart,) = table_charts(replace(many, rows=many.rows[:2]))
    text = drawn_texts(chart)
    assert f"{NAME}1" in text and "[U+4E2D]$x$" in text and ("≥" in text) == ("plot" in kind)
    sheets = list(table_charts(many))
    assert len(sheets) == MOST_SHEETS and max(sheet.height_in for sheet in sheets) < 8.5
    assert "the table has every row" in sheets[-1].caption


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1", "2"])
def test_stored_runs_make_a_folder_that_compiles(tmp_path, release):
    runs = shutil.copytree(Path(__file__).parents[1] / "release" / release / "runs", tmp_path / "runs")
    assert invoke("report", runs, "--by", "category", "--out", tmp_path / "out").exit_code == 0
    text = compiled(tmp_path / "out")
    assert "Table 1: Attempt rate" in text and re.search(r"Figure \d: Attempt rate", text)
    assert "harden: What each configuration stops" in text
