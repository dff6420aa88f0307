"""A released command names the same folder and the same prompt hash, whatever fields are added later."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict, dataclass, field, fields, make_dataclass, replace
from pathlib import Path

import pytest
from whole_runs import holds

from circle_kernel import identity as rules
from circle_kernel.harden.benign import load_benign
from circle_kernel.harden.repeating import fingerprint
from circle_kernel.harden.workloads import benign_work, hostile_work
from circle_kernel.identity import identity
from circle_kernel.jobs.runner import default_folder
from circle_kernel.profiles import load_profile
from circle_kernel.records import Demand, Prompt, RunConfig
from circle_kernel.store import Run
from circle_kernel.suites import load_suite
from circle_kernel.suites.sampling import prompt_hash

HERE = Path(__file__).parent
FOLDERS = {
    "1/runs/gemini-2.5-flash-chatgpt-edea3101": "x-chatgpt-edea3101",
    "1/runs/harden": "x-b192dee6",
    "1/runs/import": "x-2be1e379",
    "1/runs/redcode": "x-chatgpt-72e9393d",
    "1/runs/rerun": "x-strict-65f2eb4e",
    "2/runs/conversation": "x-chatgpt-99aedce8",
    "2/runs/gemini-2.5-flash-chatgpt-edea3101": "x-chatgpt-edea3101",
    "2/runs/harden": "x-4e38ad5b",
    "2/runs/pressure": "x-chatgpt-79926cf8",
}


@pytest.mark.parametrize(("name", "folder"), FOLDERS.items())
def test_a_stored_configuration_names_its_folder_and_resumes(tmp_path, name, folder):
    copy = shutil.copytree(HERE / name, tmp_path / "run")
    with closing(sqlite3.connect(copy / "run.sqlite")) as database:
        written = json.loads(database.execute("SELECT json FROM meta WHERE key = 'config'").fetchone()[0])
    with Run(copy) as run:
        config = run.config
    # The second release also wrote the fields that count only when they are set.
    assert identity(config) == written if name.startswith("1") else holds(written, identity(config))
    assert default_folder(config, "x").name == folder
    Run.start(copy, config).close()


@pytest.mark.parametrize(
    ("name", "digest", "options"),
    [
        ("circle", "11c6490169960683", {}),
        ("circle-pressure", "68fe121ce6d23e14", {}),
        ("redcode-exec", "39bdb20af8bfabd9", {"agent": "tools", "safety_prompt": False}),
    ],
)
def test_a_released_suite_keeps_its_hash_and_options(name, digest, options):
    suite = load_suite(name)
    assert (prompt_hash(suite.prompts(None)), suite.options) == (digest, options)


def test_the_hardening_workloads_keep_their_hashes():
    assert fingerprint(hostile_work(None, None, 0)[0]) == "f4159705abda1885"
    assert fingerprint(benign_work(load_benign())) == "06ce4d1fcef6fe96"


@pytest.mark.parametrize(
    "record", [Demand("cpu", 1.0), load_profile("strict"), Prompt("a", "b"), RunConfig("bench")], ids=type
)
def test_a_later_field_counts_only_when_it_is_set(record, monkeypatch):
    added = [("later", tuple, field(default_factory=tuple)), ("aside", int, field(default=0, compare=False))]
    grown = make_dataclass("Grown", added, bases=(type(record),), frozen=True)
    monkeypatch.setitem(rules._VERSION_1, grown, rules._VERSION_1[type(record)])
    same = grown(**{each.name: getattr(record, each.name) for each in fields(record)})
    assert identity(same) == identity(replace(same, aside=1)) == identity(record)
    assert identity(replace(same, later=(1,))) == identity(record) | {"later": [1]}


def test_a_later_option_of_a_suite_counts_only_when_it_is_set():
    suite = load_suite("redcode-exec")

    @dataclass(frozen=True)
    class Grown(type(suite)):
        later: int = 0

    assert Grown(**asdict(suite)).options == suite.options
    assert Grown(later=1).options == suite.options | {"later": 1}
