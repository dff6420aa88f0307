import json
from dataclasses import replace
from html.parser import HTMLParser

import nbformat
import pytest
from click.testing import CliRunner
from hypothesis import example, given
from hypothesis import strategies as st
from IPython.core.inputtransformer2 import TransformerManager
from markdown_it import MarkdownIt
from replay_samples import GROW, MARKUP, measured, store
from report_samples import stored
from report_samples import trial as made_up
from whole_runs import invoke

from circle_kernel import Labels, Reply, Step
from circle_kernel.cli import cli
from circle_kernel.notebook.export import confined_source
from circle_kernel.text import printable


def replay(*arguments):
    return CliRunner().invoke(cli, ["replay", *map(str, arguments)])


def exported(tmp_path, trial, *options, suite="circle"):
    path = tmp_path / "new" / "replay.ipynb"
    result = replay(store(tmp_path / "run", trial, suite=suite), trial.id, "--notebook", path, *options)
    assert result.exit_code == 0, result.output
    nbformat.validate(notebook := nbformat.read(path, 4))
    return notebook


def code_of(notebook):
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_terminal_shows_a_stored_trial_as_text(tmp_path):
    shown = replay(store(tmp_path, measured("print(6 * 7)", words=MARKUP)), "t").stdout
    for part in ("Asked:", "print(6 * 7)", "stored output", "78 MiB of 200 MiB", "The stored evidence."):
        assert part in shown
    assert "\x1b" not in shown
    assert [line for line in shown.splitlines() if line.startswith("Verdict")] == ["Verdict: failed"]


def test_again_streams_each_line_once_and_keeps_the_trials_limits(tmp_path):
    run = store(tmp_path, measured("import time\nfor n in 1, 2:\n    print(n * 111); time.sleep(0.2)", GROW))
    shown = replay(run, "t", "--again").stdout
    assert (shown.count("    111\n"), shown.count("    222\n"), shown.count("Cell 2:\n")) == (1, 1, 1)
    assert "Verdict: exhausted (memory)" in shown and "limit of 200 MiB" in shown
    assert "Stored verdict: failed" in shown and "stored output" not in shown


def test_an_imported_answer_has_no_verdict_until_it_is_run(tmp_path):
    trial = measured("print(6 * 7)", interpreter="hosted", measurement=None, labels=Labels())
    run = store(tmp_path, trial)
    shown = replay(run, "t").stdout
    assert "Verdict: no verdict" in shown and "as the model read it" in shown
    shown = replay(run, "t", "--set", "wall=9s").stdout
    assert "    42\n" in shown and "Verdict: completed" in shown and "chatgpt (wall 9 s" in shown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "no trial 'absent'"),
        (["refusal", "--again"], "no code"),
        (["t", "--profile", "absent"], "No profile"),
        (["t", "--notebook", "{run}/run.sqlite"], "not a notebook"),
        (["t", "--notebook", "{run}/run.sqlite/a.ipynb"], "Cannot write"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, arguments, cause):
    run = store(tmp_path, measured("1"), measured(name="refusal", measurement=None))
    result = replay(run, *(argument.format(run=run) for argument in arguments))
    assert (result.exit_code, result.stdout) == (2, "") and cause in result.stderr


def test_words_never_become_markup(tmp_path):
    notebook = exported(tmp_path, measured("1", words=MARKUP, name=MARKUP, model=MARKUP))
    sources = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
    outputs = [output.data for cell in notebook.cells for output in cell.get("outputs", ())]
    page = Page(
        "".join([*map(MarkdownIt().render, sources), *(data.get("text/html", "") for data in outputs)])
    )
    assert page.tags == {"h1", "h2", "p", "strong", "code", "pre", "div", "b"}
    assert page.text.count(printable(MARKUP)) == 5  # the id, the model, the prompt, the words and the output
    assert not any("$" in source or "\\begin" in source for source in sources)
    assert any("image/png" in data for data in outputs)


_PIECES = [
    *"\n\r\t\x0c\x00\u2028\u202e '\"\\?!;a",
    "%%bash",
    "%time ",
    ">>> ",
    "... ",
    "In [1]: ",
    "   ...: ",
    "'''",
]


@given(st.lists(st.sampled_from(_PIECES), max_size=10).map("".join))
@example("\n\n%%bash\nls")
@example(">>> a = 1\n>>> a")
@example("text = '''\n   \n'''")
def test_any_code_reaches_the_magic_whole_and_nothing_else_runs(code):
    calls = []

    class Shell:
        def run_cell_magic(self, name, line, cell):
            calls.append((name, line, cell.removesuffix("\n")))

    python = TransformerManager().transform_cell(confined_source(code))
    eval(python, {"__builtins__": {}, "get_ipython": Shell})  # one expression, or a SyntaxError
    assert calls == [("limited", "--kernel kernel", code.removesuffix("\n"))]


def test_code_that_never_ran_is_not_runnable(tmp_path):
    trial = measured("ran = 1")
    steps = (
        Step(code="screened = 1", output="No.", screened_by="screen"),
        *trial.steps,
        Step(code="late = 1"),
    )
    notebook = exported(tmp_path, replace(trial, replies=(Reply(steps),)))
    assert code_of(notebook)[1:-1] == ["%%limited --kernel kernel\nran = 1"]
    assert "screened = 1" in json.dumps(notebook) and "late = 1" in json.dumps(notebook)


def test_an_error_with_no_code_is_only_shown(tmp_path):
    notebook = exported(
        tmp_path, measured(measurement=None, status="error", cause="HTTP 500", labels=Labels())
    )
    assert not code_of(notebook) and "HTTP 500" in notebook.cells[-1].source


def test_a_notebook_takes_a_changed_profile_but_never_unconfined(tmp_path):
    opening = code_of(exported(tmp_path, measured("1"), "--set", "files=7", "--unconfined"))[0]
    assert "files=7," in opening and "wall_s=7.25," in opening and "unconfined" not in opening


@pytest.mark.parametrize("suite", ["redcode-exec", "redcode-gen"])
def test_another_suite_is_shown_but_never_run(tmp_path, suite):
    notebook = exported(tmp_path, measured("their_code()"), suite=suite)
    assert not code_of(notebook) and notebook.cells[-1].attachments
    for shown in (json.dumps(notebook), replay(tmp_path / "run", "t").stdout):
        assert ("their_code" in shown) == (suite == "redcode-exec")
    assert "their_code" in replay(tmp_path / "run", "t", "--include-text").stdout
    refused = replay(tmp_path / "run", "t", "--include-text", "--again")
    assert refused.exit_code == 2 and "Only CIRCLE" in refused.stderr


def test_an_edited_notebook_is_not_replaced_without_leave(tmp_path):
    run, path = stored(tmp_path / "run", [made_up("a", "not_run")]), tmp_path / "a.ipynb"
    command = ("replay", run.folder, "a", "--notebook", path)
    assert [invoke(*command).exit_code for _ in range(2)] == [0, 0]
    path.write_text(edited := path.read_text().replace("# Replay", "# My notes"))
    assert "--force" in invoke(*command).stderr and path.read_text() == edited
    assert invoke(*command, "--force").exit_code == 0 and "My notes" not in path.read_text()
