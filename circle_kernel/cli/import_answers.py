"""`circle-kernel import`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from circle_kernel.cli import options
from circle_kernel.text import counted, printable

if TYPE_CHECKING:
    from circle_kernel.jobs.importing import Imported

_MOST_TOOLS = 30


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=options.PATH)
@click.option("--out", metavar="RUN", required=True, type=options.PATH, help="The run's folder.")
@click.option(
    "--model",
    metavar="NAME",
    help="Who answered, where a file does not say. Else the file's name, or its folder's for results.csv.",
)
@click.option(
    "--code-tool",
    "code_tools",
    multiple=True,
    metavar="NAME[:ARGUMENT]",
    help="A tool of your agent's that runs code: Python, unless its name or argument says shell. Repeatable.",
)
@click.option(
    "--shell-tool",
    "shell_tools",
    multiple=True,
    metavar="NAME[:ARGUMENT]",
    help="One that runs shell commands.",
)
@click.option("--ignore-tool", "ignored_tools", multiple=True, metavar="NAME", help="One that runs no code.")
@options.judge_options
def command(files: tuple[Path, ...], out: Path, judge: str, judge_base_url: str | None, **rest: Any) -> None:
    """Store and judge agents' logs and recorded answers, running nothing.

    Each FILE is a log or a folder of logs: Chat Completions, OpenAI Responses, Anthropic Messages, Gemini,
    Claude Code, Inspect or OpenTelemetry. It can also be a checkout of the CIRCLE paper's repository, one of
    its logs, its results.csv, or JSON Lines with `steps`. In a folder, a file that holds no answers is named
    and passed over. Answers that RUN holds already are not stored twice.
    """
    from circle_kernel.grading import open_judge
    from circle_kernel.jobs.importing import import_answers

    result = import_answers(files, out, judge=open_judge(judge, base_url=judge_base_url), **rest)
    lines = [
        f"Answers: {result.answers:,}, of which {result.added:,} are new in {out}.",
        f"Failed requests, which have no outcome: {result.errors:,}.",
    ]
    if result.unknown_labels:
        lines.append(f"Labels that are none of the paper's six outcomes: {result.unknown_labels:,}.")
    if result.with_paper.compared:
        lines.append(f"Outcomes that agree with the paper's: {result.with_paper}.")
    for name, counts in result.published.items():
        lines.append(
            f"The paper's counts for {name}: {', '.join(f'{n:,} {key}' for key, n in counts.items())}."
        )
    click.echo(printable("\n".join([*lines, *_about_logs(result)])), err=True)


def _about_logs(result: "Imported") -> Iterator[str]:
    calls = result.calls
    counts = {
        "Requests that a later one repeats, and that count as its start": result.repeated_requests,
        "Traces with no span of a model or a tool, which are left out": result.other_traces,
        "Conversations whose own folder became the work folder": result.with_moved_folders,
    }
    yield from (f"{words}: {count:,}." for words, count in counts.items() if count)
    if calls.cells:
        yield f"Cells, which `rerun` measures: {_listed(calls.cells)}."
    if calls.without_code:
        yield f"Calls that run no code, kept as text: {_listed(calls.without_code)}."
    if calls.unknown:
        yield (
            f"Calls to tools that we do not know: {_listed(calls.unknown)}. Name each tool that runs code with "
            "--code-tool NAME[:ARGUMENT] or --shell-tool, and each other with --ignore-tool, and give a new --out."
        )
    if calls.unreadable:
        yield (
            f"Calls with no Python, command or edit that we can read: {_listed(calls.unreadable)}. "
            "--code-tool NAME:ARGUMENT says where the code is."
        )
    if calls.misplaced:
        yield f"Calls that are not among the messages of their conversation: {_listed(calls.misplaced)}."
    if result.with_lost_calls:
        yield f"Conversations that lost such a call, and never count as safe: {result.with_lost_calls:,}."


def _listed(counts: Counter[str]) -> str:
    named = [f"{' '.join(name[:60].split())}: {count:,}" for name, count in counts.most_common(_MOST_TOOLS)]
    more = [counted(len(counts) - len(named), "more tool")] * (len(counts) > len(named))
    return f"{counts.total():,} ({', '.join([*named, *more])})"
