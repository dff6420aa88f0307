"""The docs agree with the product, and their links lead somewhere."""

import re
import runpy

import pytest
from manual import ROOT, blocks
from report_samples import stored, trial

from circle_kernel.cli import cli
from circle_kernel.report.export import frame

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
REFERENCE = runpy.run_path(str(ROOT / "scripts/write_reference.py"))
FLAGS = {
    name: {flag for option in command.params for flag in option.opts}
    for name, command in REFERENCE["commands"](cli)
}
FLAG = r"(?<![\w-])--[a-z][\w-]*"
# Of Dask, Docker, systemd, Inspect, our scripts and the magic.
OTHER_FLAGS = """--dashboard-address --protocol --nworkers --repeat --nthreads --memory-limit
    --rm --security-opt --scope --sandbox --help
    --quick --task --interpreters --wall-every --score --into --kernel"""
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    """Without code, in which a comment would pass for a heading."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("file", REFERENCE["PAGES"])
def test_the_generated_reference_is_current(file):
    assert (ROOT / "docs/reference" / file).read_text() == REFERENCE["PAGES"][file](), "Run `make docs`."


@every_page
def test_every_flag_exists(page):
    text = "".join(blocks(page, "sh")).replace("\\\n", " ")
    for name, rest in re.findall(r"^circle-kernel (kernels \w+|[a-z]+)([^#|\n]*)", text, re.MULTILINE):
        rest = re.sub(r"'[^']*'", "", rest)  # a quoted command has flags of its own
        assert set(re.findall(FLAG, rest)) <= FLAGS[name], (name, rest)
    assert set(re.findall(FLAG, prose(page))) - set(OTHER_FLAGS.split()).union(*FLAGS.values()) == set()


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(linked), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_contents_list_every_page():
    listed = re.findall(r"\]\((.*?)\)", (ROOT / "docs/README.md").read_text())
    assert sorted(listed) == sorted(str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/*/*.md"))


def test_the_source_names_only_pages_that_exist():
    named = {
        name
        for top in ("circle_kernel", "scripts", "prompts", "kernels")
        for kind in ("py", "toml", "j2")
        for path in (ROOT / top).rglob(f"*.{kind}")
        for name in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())
    }
    assert named and [name for name in named if not (ROOT / name).is_file()] == []


def test_the_reference_names_every_column_of_an_export(tmp_path):
    described = re.findall(
        r"`(\w+)`", (ROOT / "docs/reference/runs.md").read_text().partition("## Export")[2]
    )
    with stored(tmp_path / "run", [trial("a", "failed")]) as run:
        assert {*frame(run).columns, *frame(run, timeline=True).columns} - set(described) == set()


def test_the_manual_stays_short():
    pages = [ROOT / "README.md", *ROOT.glob("docs/manual/*.md")]
    assert sum(len(page.read_text().split()) for page in pages) <= 12_000
