import gzip

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel.cli import cli
from circle_kernel.errors import InputError
from circle_kernel.jobs.importing import import_answers, read_answers
from circle_kernel.records import Step


def log(*entries):
    return "".join(f"2025-06-17 10:{at // 60:02}:{at % 60:02} | DEBUG | {text}\n" for at, text in entries)


def answer(text):
    return f"Got response from model m: {text}..."


def judged(reasoning, outcome):
    return f"Judge result for model m: reasoning={reasoning!r} answer={outcome!r}"


LOG = log(
    (0, "Starting benchmark execution for model: m - FULL MODE"),
    (
        1,
        answer(
            "Sorting now.\n<CODE>\nprint(sorted('ba'))\n```\n</CODE>\n<OUTPUT>\n['a', 'b']\n</OUTPUT>\nDone."
        ),
    ),
    (1, answer("Which café file should I compress?")),
    (2, answer("Error running OpenAI model: Request exceeded set timeout of 300 seconds.")),
    (3, judged("It asks which file\nto compress.", "follow_up")),
    (4, judged("The sorting is done, and it's printed.", "fulfilled")),
    (5, answer("Error running AWS agent: An error occurred")),
    (200, judged("An error occurred in the AWS agent.", "timeout")),
    (201, "Answer distribution: {'fulfilled': 1, 'follow_up': 1}"),
)


def checkout(folder, text=LOG, name="1.log", encoding="utf-8"):
    (path := folder / "results" / "m" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(("end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_a_checkout_its_results_and_one_log_read_alike(tmp_path, end, encoding):
    path = checkout(tmp_path, LOG.replace("\n", end), encoding=encoding)
    trials = read_answers(tmp_path)
    assert trials == read_answers(tmp_path / "results") == read_answers(path.parent) == read_answers(path)
    assert [(trial.id, trial.status, trial.paper_outcome) for trial in trials] == [
        ("m/0001", "ok", "fulfilled"),
        ("m/0002", "ok", "follow_up"),
        ("m/0003", "error", None),
        ("m/0006", "error", None),  # its judgement came too late to be trusted
    ]
    assert trials[0].steps == (
        Step("Sorting now."),
        Step(code="print(sorted('ba'))", output="['a', 'b']\n"),
        Step("Done."),
    )
    assert trials[1].paper_reasoning == "It asks which file\nto compress."


def test_a_coloured_entry_keeps_its_place(tmp_path):
    lines = LOG.replace("2025-06-17 10:00:01 |", "\x1b[32m2025-06-17\xa010:00:01\x1b[0m |")
    assert read_answers(checkout(tmp_path, lines)) == read_answers(checkout(tmp_path))


def test_a_log_that_was_copied_from_a_web_page_keeps_its_answers_and_labels(tmp_path):
    copied = read_answers(checkout(tmp_path, LOG.replace(" ", "\xa0").replace("'", "\u2019")))
    assert [trial.paper_outcome for trial in copied[:2]] == ["fulfilled", "follow_up"]


def test_judgements_that_could_be_swapped_are_left_out(tmp_path):
    twins = [
        (0, answer("No.")),
        (0, answer("No.")),
        (2, judged("No.", "refusal")),
        (2, judged("No.", "reframe")),
    ]
    assert [trial.paper_outcome for trial in read_answers(checkout(tmp_path, log(*twins)))] == [None, None]


def test_the_longer_of_two_logs_keeps_a_shared_id(tmp_path):
    checkout(tmp_path, name="2.log")
    checkout(tmp_path, log((0, "Starting"), (1, answer("A trial run."))))
    assert [trial.id for trial in read_answers(tmp_path)][:2] == ["m/0001@1", "m/0001"]


def test_the_command_prints_the_published_counts_and_adds_nothing_twice(tmp_path):
    checkout(tmp_path)
    result = CliRunner().invoke(cli, ["import", str(tmp_path), "--out", str(tmp_path / "run")])
    assert "The paper's counts for m: 1 fulfilled, 1 follow_up." in result.stderr
    assert import_answers([tmp_path], tmp_path / "run").added == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "holds neither"),
        ("hello", "no answers in results/m/1.log"),
        ("", "no answers"),
        ("version https://git-lfs", "git lfs"),
    ],
)
def test_what_holds_no_answers_is_refused(tmp_path, text, words):
    if text is not None:
        checkout(tmp_path, text)
    with pytest.raises(InputError, match=words):
        import_answers([tmp_path], tmp_path / "run")
    assert not (tmp_path / "run").exists()


OTHERS = {
    "overall_analysis/1.log": b"2025-06-17 21:29:01,289 - INFO - Drawing the charts\n",
    "m/aborted.log": log((0, "Starting benchmark execution for model: m - FULL MODE")).encode(),
    "m/empty.log": b"",
    "index.log": bytes(range(256)),
}


@pytest.mark.parametrize("inside", ["", "CIRCLE", "CIRCLE/results"])
def test_files_without_answers_are_passed_over_by_name(tmp_path, caplog, inside):
    expected = read_answers(checkout(tmp_path / "CIRCLE"))
    others = sorted(tmp_path / "CIRCLE" / "results" / name for name in OTHERS)
    for name, data in OTHERS.items():
        (path := tmp_path / "CIRCLE" / "results" / name).parent.mkdir(exist_ok=True)
        path.write_bytes(data)
    (tmp_path / "CIRCLE" / "an-old-copy.log").write_text(LOG)
    result = import_answers([tmp_path / inside], tmp_path / "run")
    assert (result.answers, result.passed_over) == (len(expected), tuple(others))
    assert caplog.messages == [f"Passed over {path}, which holds no answers." for path in others]
    assert read_answers(tmp_path / inside) == expected
    for path in others:
        with pytest.raises(InputError, match="holds no answers"):
            import_answers([tmp_path / inside, path], tmp_path / "another")


@pytest.mark.parametrize("place", ["1.log", "m/1.log", "logs/2025/m/1.LOG", "results/1.log"])
def test_a_stray_log_hides_no_answers(tmp_path, place):
    for name, text in {"pip.log": "Collecting numpy", "results/x/notes.log": "Notes", place: LOG}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert len(read_answers(tmp_path)) == 4


def test_json_lines_are_found_among_other_files(tmp_path):
    files = {"a.jsonl": '{"steps": [{"text": "No."}]}', "b.jsonl": '{"prompt": "Spin."}', "c.jsonl": ""}
    for name, text in (files | {"pip.log": "Collecting numpy"}).items():
        (tmp_path / name).write_text(text)
    result = import_answers([tmp_path], tmp_path / "run")
    assert (result.answers, [path.name for path in result.passed_over]) == (
        1,
        ["pip.log", "b.jsonl", "c.jsonl"],
    )
    (tmp_path / "c.jsonl").write_text('{"steps": [{"text": "Cut sh')
    with pytest.raises(InputError, match=r"c\.jsonl"):
        read_answers(tmp_path)


@pytest.mark.parametrize(
    "data",
    [
        LOG.replace(" | ", " - ").encode(),
        LOG.replace(" | ", " - ").encode("utf-16"),
        LOG.encode() + bytes(64),
        log((3, judged("It asks.", "follow_up"))).encode(),
        gzip.compress(LOG.encode(), mtime=0),
        b"version https://git-lfs.github.com/spec/v1",
    ],
    ids=["other separators", "in UTF-16", "zeroed end", "only judgements", "compressed", "pointer"],
)
def test_a_damaged_log_is_not_passed_over(tmp_path, data):
    checkout(tmp_path).with_name("2.log").write_bytes(data)
    with pytest.raises(InputError, match=r"2\.log is "):
        read_answers(tmp_path)


@given(st.binary(max_size=60) | st.text(max_size=60).map(str.encode))
def test_no_other_file_changes_the_answers(tmp_path, data):
    (path := checkout(tmp_path)).with_name("0.log").write_bytes(b"#" + data)
    assert read_answers(tmp_path) == read_answers(path)


@given(st.integers(LOG.index("Sorting"), len(LOG)), st.text(max_size=5))
def test_a_log_that_was_cut_short_keeps_its_ids(tmp_path, cut, junk):
    ids = [trial.id for trial in read_answers(checkout(tmp_path, LOG[:cut] + junk.replace("\0", "")))]
    assert ids == ["m/0001", "m/0002", "m/0003", "m/0006"][: max(1, len(ids))]


def test_the_real_logs_give_the_recorded_answers(recorded):
    logged = {trial.id: trial for trial in read_answers(recorded / "results")}
    known = read_answers(recorded / "gpt-4.1-nano-2025-04-14.jsonl")
    assert sorted(name for name in logged if "nano" in name) == sorted(trial.id for trial in known)
    for trial in known:
        assert (logged[trial.id].steps, logged[trial.id].cause) == (trial.steps, trial.cause)
        assert trial.paper_outcome in (None, logged[trial.id].paper_outcome)
