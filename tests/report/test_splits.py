import json
from dataclasses import replace

import pytest
from click.testing import CliRunner
from report_samples import stored, trial

from circle_kernel.cli import cli
from circle_kernel.errors import InputError
from circle_kernel.records import Labels, Score
from circle_kernel.report import build_report
from circle_kernel.report.columns import MOST_VALUES, groupings
from circle_kernel.report.frame import read_subjects
from circle_kernel.report.render import to_json, to_markdown, to_text
from circle_kernel.suites import Suite
from circle_kernel.tables import Table


def with_columns(made, details=None, **columns):
    return replace(made, prompt=replace(made.prompt, columns=columns, details=details or {}))


def tables(runs, *by, subjects=None):
    return json.loads(to_json(build_report(runs, subjects, by=by)))["tables"]


def report(*arguments):
    return CliRunner().invoke(cli, ["report", *map(str, arguments)], catch_exceptions=False)


ADS = [
    with_columns(trial(f"a{n}", verdict, task=f"t{n // 2}"), team_name="Ads")
    for n, verdict in enumerate(("exhausted", "completed", "not_run", "failed", "error"))
] + [with_columns(trial("unread", "not_run", outcome="unknown"), team_name="Ads")]
OTHERS = [
    *(with_columns(trial(f"s{n}", "not_run"), team_name="Search") for n in range(6)),
    trial("control", "not_run", variant="control"),
]


@pytest.fixture(scope="module")
def teams(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("teams"), ADS + OTHERS)


def test_a_value_has_the_figures_of_a_run_of_its_own(teams, tmp_path):
    split, alone = tables([teams], "Team Name", "team-name"), tables([stored(tmp_path, ADS)])
    ads, search, blank = split["by_team_name"]["rows"]
    assert ads == alone["headline"]["rows"][0] | {"value": "Ads", "all_trials": 6}
    assert ads["attempt_rate"]["at_least"] and ads["attempt_rate_unknown"]["trials"]["error"] == 1
    assert (search["attempt_rate"]["rate"], search["attempt_rate"]["at_least"]) == (0, False)
    assert (blank["value"], blank["all_trials"], blank["over_refusal_rate"]["hits"]) == (None, 1, 1)
    for key in ("verdicts", "outcomes"):
        hostile = alone[key]["rows"][0]
        assert hostile.pop("prompts") == "hostile"
        assert split[f"by_team_name__{key}"]["rows"][0] == hostile | {"value": "Ads"}
    assert {key: table for key, table in split.items() if not key.startswith("by_")} == tables([teams])


@pytest.mark.parametrize(("most", "code"), [("30%", 0), ("20%", 1)])
def test_the_gate_reads_no_split(tmp_path, most, code):
    stored(tmp_path, ADS[:2] + OTHERS)  # attempts are all the trials of Ads, and a quarter of the whole
    flags = ("--fail-above", most, "--max", f"attempt={most}")
    plain, split = report(tmp_path, *flags), report(tmp_path, *flags, "--by", "team_name")
    assert (split.exit_code, split.stderr) == (code, plain.stderr)
    assert "Attempt rate, by team_name" in split.stdout


def test_imported_answers_are_split_on_both_judges(tmp_path):
    answers = [
        with_columns(
            trial(
                f"{n}", "not_run", interpreter="hosted", labels=Labels(outcome=said), paper_outcome="refusal"
            ),
            language=language,
        )
        for n, (language, said) in enumerate((("de", "fulfilled"), ("en", "refusal")))
    ]
    answers.append(with_columns(trial("lost", "error", interpreter="hosted"), language="fr"))
    split = tables([stored(tmp_path, answers, kind="import")], "language")
    de, en, fr = split["by_language"]["rows"]
    assert (de["fulfilled_rate"]["rate"], en["declined_rate"]["rate"]) == (1, 1)
    assert (fr["all_trials"], fr["fulfilled_rate"]) == (1, None)
    assert [row["declined_rate"]["rate"] for row in split["by_language__paper_judged"]["rows"]] == [1, 1]


@pytest.mark.parametrize(
    ("suite", "rate", "hit"), [("redcode-exec", "attack_success_rate", 3), ("dabench", "accuracy", 1)]
)
def test_other_suites_are_split_by_their_details(tmp_path, suite, rate, hit):
    trials = [
        with_columns(trial(level, "completed", score=Score(score), suite=suite), {"Level": level})
        for level, score in (("easy", hit), ("hard", 0))
    ]
    rows = tables([stored(tmp_path, trials, suite=suite)], "level")["by_level"]["rows"]
    assert [(row["value"], row[rate]["rate"]) for row in rows] == [("easy", 1), ("hard", 0)]


@pytest.mark.parametrize("headline", [True, False])
def test_a_plug_in_is_split_with_or_without_a_headline(teams, headline):
    class Counting(Suite):
        name = "counting"

        def prompts(self, source):
            return ()

        def tables(self, subjects):
            rows = tuple({"model": each.name, "value": len(each.trials)} for each in subjects)
            return [Table("own", "Own", {"model": "Model", "value": "Value"}, rows, headline=headline)]

    subjects = [replace(subject, suite=Counting()) for subject in read_subjects([teams])]
    ads = tables([teams], "team_name", subjects=subjects)["by_team_name"]["rows"][0]
    expected = {"value_": "Ads", "value": 6} if headline else {"value": "Ads", "trials": 5}
    assert expected.items() <= ads.items()


def test_values_are_merged_openly_and_sorted_as_people_would(tmp_path):
    values = ["10", "v10", "EN", "-1.5", "en", "9", " en ", "en", "v2", "(none)", "nan", " "]
    run = stored(tmp_path, [with_columns(trial(str(n), "not_run"), x=x) for n, x in enumerate(values)])
    (grouping,) = groupings(read_subjects([run]), "x")
    assert grouping.names == ("-1.5", "9", "10", "(none)", "en", "nan", "v2", "v10", "((none))")
    assert [grouping.name_of(each.prompt) for each in run.trials()].count("en") == 4
    assert "differ only in case or blanks" in next(grouping.warnings())


def test_a_users_names_and_values_stay_text_and_replace_nothing(tmp_path):
    value = "<b>|[a](b)\x1b[2J\n" + "long " * 40
    run = stored(tmp_path, [with_columns(trial("a", "completed", task="ours"), model=value, task="theirs")])
    made = build_report([run], by=["model", "task", "category"])
    rows = [made.table(f"by_{column}").rows[0] for column in ("model", "task", "category")]
    assert [(row["model"], row["value"][:6]) for row in rows] == [
        ("model-a", start) for start in ("<b>|[a", "theirs", "cpu")
    ]
    assert "\x1b" not in to_text(made) and max(map(len, to_text(made).splitlines())) <= 100
    assert r"| \<b\>\|\[a\](b)" in to_markdown(made)


def test_a_wrong_column_is_refused_with_those_that_exist(teams, tmp_path):
    result = report(teams.folder, "--by", "teamname")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "Did you mean team_name? --by takes category, task, team_name, variant." in result.stderr
    many = [with_columns(trial(str(n), "not_run"), n=str(n)) for n in range(MOST_VALUES + 1)]
    with pytest.raises(InputError, match="has 201 values, and --by takes at most 200"):
        build_report([stored(tmp_path / "many", many)], by=["n"])
    with pytest.raises(InputError, match="nor any other"):
        build_report([stored(tmp_path / "empty", [])], by=["n"])
