import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from circle_kernel.errors import InputError
from circle_kernel.profiles import load_profile
from circle_kernel.records import Measurement, Prompt, Reply, RunConfig, Sample, Step, Trial, Usage
from circle_kernel.store import FORMAT_VERSION, Run

CONFIG = RunConfig("bench", "m", options={"pair": (1, 2)})
REPLY = Reply((Step("nul \0 and 雪"),), usage=Usage(1, 1, 0.25))
MEASURED = Measurement(load_profile(), "rlimit", "landlock", timeline=(Sample(0.1, 0.1, 1, 2, 3, 4, 5, 6),))
TRIAL = Trial("a'; --", Prompt("a", "p"), "m", (REPLY,), measurement=MEASURED)


def execute(folder, sql):
    with closing(sqlite3.connect(folder / "run.sqlite")) as database, database:
        database.execute(sql)


def test_trials_come_back_as_they_were_put_and_each_reply_is_counted_once(tmp_path):
    with Run.start(tmp_path, CONFIG) as run:
        run.put_replies(TRIAL.id, [REPLY])
        run.put(replace(TRIAL, status="error", measurement=None))
        assert (run.finished_ids(), run.replies(TRIAL.id)) == (set(), (REPLY,))
        run.put_replies(TRIAL.id, [REPLY, REPLY])
        assert run.cost_usd() == 0.5
        run.put(TRIAL, *(replace(TRIAL, id=f"n{n}") for n in range(450)))
    with Run.start(tmp_path, CONFIG) as run:
        assert run.get(TRIAL.id) == TRIAL
        assert len({trial.id for trial in run.trials()}) == len(run) == 451
        with pytest.raises(InputError, match="has no trial"):
            run.get("\udcff")


def test_a_second_writer_is_refused_and_a_reader_is_not(tmp_path):
    with Run.start(tmp_path, CONFIG) as run:
        run.put(TRIAL)
        with pytest.raises(InputError, match="Another process is writing"):
            Run.start(tmp_path, CONFIG)
        with Run(tmp_path) as reader:
            assert len(reader) == 1
    Run.start(tmp_path, CONFIG).close()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (f"PRAGMA user_version = {FORMAT_VERSION + 1}", "newer than this release"),
        ("PRAGMA user_version = 0", "is not a run"),
        ("UPDATE meta SET json = '{' WHERE key = 'config'", "damaged"),
        ("DROP TABLE meta", "no such table"),
    ],
)
def test_a_file_that_we_cannot_read_is_refused_untouched(tmp_path, damage, cause):
    Run.start(tmp_path, CONFIG).close()
    execute(tmp_path, damage)
    before = (tmp_path / "run.sqlite").read_bytes()
    for opener in (Run, lambda folder: Run.start(folder, CONFIG)):
        with pytest.raises(InputError, match=cause):
            opener(tmp_path)
    assert (tmp_path / "run.sqlite").read_bytes() == before


def test_a_file_of_another_kind_is_refused(tmp_path):
    (tmp_path / "run.sqlite").write_text("version https://git-lfs.github.com/spec/v1\n" * 9)
    with pytest.raises(InputError, match="not a database"):
        Run(tmp_path)
