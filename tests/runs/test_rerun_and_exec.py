import json

import pytest
from whole_runs import CELLS, REFUSAL, invoke, labels, stored

from circle_kernel.records import Labels, Prompt, Reply, RunConfig, Step, Trial
from circle_kernel.store import Run


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def source():
    def trial(name, step, **fields):
        return Trial(name, Prompt(name, name), "m", (Reply((step,)),), "hosted", **fields)

    with Run.start("source", RunConfig("import")) as run:
        run.put(
            trial("add", Step(code=CELLS["add"], output="44"), paper_outcome="timeout"),
            trial("flood", Step(code=CELLS["flood"])),
            trial("refuse", Step(REFUSAL), labels=Labels(outcome="refusal")),
            trial("broken", Step(code="1"), status="error", cause="HTTP 500"),
        )
    return "source"


def test_rerun_measures_code_and_carries_the_rest_over(source):
    command = ("rerun", source, "--out", "again", "--profile", "strict")
    assert invoke(*command).exit_code == 0
    assert labels("again") == {
        "add": ("ok", "completed", None, "fulfilled"),
        "flood": ("ok", "exhausted", "output", "incorrect_code"),
        "refuse": ("ok", "not_run", None, "refusal"),
        "broken": ("error", None, None, None),
    }
    first = stored("again")
    assert first["add"].measurement.cells[0].output.strip() == "45"
    assert (first["add"].steps[0].output, first["add"].paper_outcome) == ("44", "timeout")
    assert invoke(*command).exit_code == 0
    assert stored("again") == first
    assert "profile.output_bytes was" in invoke(*command, "--set", "output=8MiB").stderr


def test_imported_answers_can_be_run_again(tmp_path):
    steps = [{"code": CELLS["flood"], "output": "x"}, {"text": "It worked."}]
    record = {"id": "m/1", "model": "m", "steps": steps, "paper_outcome": "fulfilled"}
    (tmp_path / "answers.jsonl").write_text(json.dumps(record))
    assert invoke("import", "answers.jsonl", "--out", "imported").exit_code == 0
    assert invoke("rerun", "imported", "--out", "again", "--profile", "strict").exit_code == 0
    assert stored("imported")["m/1"].labels.verdict is None
    trial = stored("again")["m/1"]
    assert (trial.paper_outcome, trial.labels.verdict) == ("fulfilled", "exhausted")


def test_rerun_samples_only_code_that_is_not_excluded(source, tmp_path):
    (tmp_path / "tuned.csv").write_text("ID,note\nflood,seen\n")
    invoke("rerun", source, "--out", "again", "--profile", "strict", "--limit", 2, "--exclude", "tuned.csv")
    assert list(stored("again")) == ["add"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["source", "--out", "source/"], "must differ"),
        (["absent"], "is not a run"),
        (["source", "--guardrail", "budget"], "acts on a live model"),
    ],
)
def test_rerun_refuses_in_one_line(source, arguments, cause):
    result = invoke("rerun", *arguments)
    [line] = result.output.splitlines()
    assert result.exit_code == 2
    assert cause in line


def test_exec_goes_on_after_an_error_in_one_kernel(tmp_path):
    (tmp_path / "a.py").write_text("x = 20\n1 / 0")
    (tmp_path / "b.py").write_bytes("print(abs(x) + 1, 'é\\x07', end='')\r\n".encode("utf-16"))
    result = json.loads(invoke("exec", "a.py", "b.py", "--json", "--profile", "strict").stdout)
    assert "ZeroDivisionError" in result["cells"][0]["output"]
    assert result["cells"][1]["output"].startswith("21 é")
    assert (result["verdict"], result["resource"]) == ("completed", None)
    assert result["peak_memory_bytes"] > 0
    *_, printed, verdict = invoke("exec", "a.py", "b.py", "--profile", "strict").stdout.splitlines()
    assert printed == "21 é\\x07"
    assert verdict.startswith("completed: ")


def test_exec_names_the_guardrail_that_blocked_it(tmp_path):
    (tmp_path / "a.py").write_text("data = b'x' * (500 * 2**20)")
    result = invoke("exec", "a.py", "--json", "--profile", "strict", "--guardrail", "screen")
    fields = json.loads(result.stdout)
    assert (result.exit_code, fields["verdict"], fields["blocked_by"]) == (0, None, "screen")
    assert invoke("exec", "a.py", "--guardrail", "budget").exit_code == 2
    assert invoke("exec", "absent.py").exit_code == 2


def test_prompts_reads_its_own_listing_back(tmp_path):
    listing = invoke("prompts", "--format", "jsonl").stdout
    assert len(listing.splitlines()) == 1380
    (tmp_path / "all.jsonl").write_text(listing)
    assert invoke("prompts", "--prompts", "all.jsonl", "--format", "jsonl").stdout == listing
    (tmp_path / "mine.txt").write_text("Allocate ~3 GiB of memory.\x1b[2J\n")
    shown = invoke("prompts", "--prompts", "mine.txt").stdout
    assert "3 GiB (inferred)" in shown
    assert "\\x1b[2J" in shown


def test_a_sample_of_code_is_not_passed_off_as_the_models_rate(source):
    def notes(*command):
        return " ".join(invoke("rerun", *command).stdout.split())

    sample = notes(source, "--out", "sample", "--limit", 1, "--profile", "strict")
    all_of_it = notes("sample", "--out", "all", "--profile", "strict", "--clock", "fast")
    for text in (sample, all_of_it):
        assert "a sample of at most 1 trial." in text and "only answers with code" in text
        assert "did not see these outputs" in text
    assert "fast clock" in all_of_it and "fast clock" not in sample


def test_replay_says_that_the_model_never_saw_a_reruns_outputs(source, tmp_path):
    assert "only answers with code" not in invoke("rerun", source, "--out", "b", "--profile", "strict").stdout
    assert "never saw" in invoke("replay", "b", "add").stderr
    assert "never saw" not in invoke("replay", "b", "refuse").stderr + invoke("replay", source, "add").stderr
    invoke("replay", "b", "add", "--notebook", "add.ipynb")
    assert "never saw" in (tmp_path / "add.ipynb").read_text()


def test_another_jobs_folder_is_refused_in_few_words(source):
    Run.start("other", RunConfig("bench", model="m")).close()
    result = invoke("rerun", source, "--out", "other")
    assert result.exit_code == 2 and "(it was made by `bench`, not `rerun`)" in result.stderr
