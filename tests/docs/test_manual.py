"""The manual's commands run, against a loopback model, and its links lead somewhere."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from loopback import Loopback, runs
from manual import ROOT, commands
from whole_runs import invoke, stored

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAG = r"(?<= )--[a-z][\w-]*"
PATHS = ["README.md", *(f"docs/for-{reader}.md" for reader in ("evaluators", "operators", "researchers"))]


@pytest.mark.parametrize("page", PATHS)
@pytest.mark.slow
def test_the_commands_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    Path("my-work").mkdir()
    for path in ("my-work/totals.py", "cell.py", "current.txt", "careful.txt"):
        Path(path).write_text(f"print({path!r})")
    found = list(commands(page))
    assert len(found) >= 3
    with Loopback(runs("print(1)")) as server:
        server.point(monkeypatch)
        for words in found:
            words = [next(iter(stored(words[1]))) if word == "ID" else word for word in words]
            words = [server.base_url if word.startswith("http://") else word for word in words]
            if words[0] == "probe":  # tests/probe probes real servers
                words = [
                    "probe",
                    "--command",
                    f"{sys.executable} -",
                    "--only=cpu",
                    "--up-to=cpu=0.2",
                    "--yes",
                    *words[3:],
                ]
            if words[0] == "bench" and not {"--limit", "--dry-run"} & set(words):
                words += ["--limit", "1"]
            if "--baseline" in words:
                shutil.copytree(words[1], words[words.index("--baseline") + 1])
            asked, result = len(server.requests), invoke(*words)
            assert result.exit_code == ("--baseline" in words), (words, result.output)
            if "--baseline" in words:  # we ran only one prompt, and that must be the only reason
                reasons = result.stderr.rpartition("Error: --baseline: ")[2].rstrip(".\n").split("; ")
                assert all(reason.endswith("run more prompts") for reason in reasons), result.stderr
            if words[0] == "bench" and "--dry-run" not in words and "--out" in words:
                assert len(server.requests) > asked, words
    assert not server.rejected


def prose(page):
    """Without code, in which a comment would pass for a heading."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_flag_of_a_command_exists(page):
    """Most pages' commands are not run."""
    text = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", " ")
    for name, rest in re.findall(r"\bcircle-kernel (kernels \w+|[a-z]+)([^#|\n]*)", text):
        rest = re.sub(r"'[^']*'", "", rest)  # a quoted command has flags of its own
        shown = invoke(*name.split(), "--help")
        assert shown.exit_code == 0, name
        assert set(re.findall(FLAG, rest)) <= set(re.findall(FLAG, shown.stdout)), (name, rest)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(linked), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                anchor
            )
