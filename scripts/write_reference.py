"""`make docs`: write the parts of the reference that the code and the profiles define."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from circle_kernel.cli import cli
from circle_kernel.profiles import DEFAULT_PROFILE, LIMITS, load_profile, profile_folders, profile_toml

REFERENCE = Path(__file__).parents[1] / "docs/reference"
COMMANDS = """# Commands

`make docs` writes this page from `--help`.
A command exits with 0 on success, 1 on a failed gate or run, and 2 on bad input.
"""


def commands(group: click.Group, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    for name, command in sorted(group.commands.items()):
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def options(command: click.Command) -> Iterator[tuple[str, str]]:
    """Each flag, and its line on the page."""
    context = click.Context(command, show_default=True)
    for option in command.params:
        if record := isinstance(option, click.Option) and option.get_help_record(context):
            usage, words = (
                record[0].replace(" RANGE", ""),
                re.sub(r"(; )?[\d.<=]*x[<>=]+[\d.]+", "", record[1]),
            )
            words = re.sub(r"\[default: (.*?)\]", r"Default: \1.", words).replace("[]", "")
            yield option.opts[0], " ".join(f"- `{usage}` {words}".split())


def commands_page() -> str:
    """An option that reads the same in several commands is described once."""
    uses = Counter(option for _, command in commands(cli) for option in options(command))
    commonest = dict(sorted((option for option in uses if uses[option] > 1), key=uses.__getitem__))
    shared = set(commonest.items())
    parts = [COMMANDS]
    for name, command in commands(cli):
        arguments = command.collect_usage_pieces(click.Context(command))[1:]
        own = [line for flag, line in options(command) if (flag, line) not in shared]
        also = [
            f"`{flag}`" for flag, line in options(command) if (flag, line) in shared and flag != "--debug"
        ]
        parts.append(f"## {' '.join([name, *arguments])}\n")
        parts.append(" ".join((command.help or "").partition("\n\n")[0].split()) + "\n")
        parts += ["\n".join(own) + "\n"] if own else []
        parts += [f"[Shared](#shared-options): {', '.join(also)}.\n"] if also else []
    parts.append("## Shared options\n\nEvery command takes `--debug`.\n")
    return "\n".join([*parts, *(line for _, line in sorted(shared)), ""])


def profiles_page() -> str:
    """The page as it is, with a new first table."""
    rows = [f"| Profile | {' | '.join(f'`{key}`' for key in LIMITS)} |", "|---" * (len(LIMITS) + 1) + "|"]
    for name in sorted(profile_folders()):
        values = dict(re.findall(r'^(\w+) = "?([^"\n]*)', profile_toml(load_profile(name)), re.MULTILINE))
        title = f"`{name}`" + (" (default)" if name == DEFAULT_PROFILE else "")
        rows.append(f"| {title} | {' | '.join(values[key] for key in LIMITS)} |")
    page = (REFERENCE / "profiles.md").read_text(encoding="utf-8")
    return re.sub(r"(?m)(^\|.*\n)+", "\n".join(rows) + "\n", page, count=1)


PAGES = {"commands.md": commands_page, "profiles.md": profiles_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        (REFERENCE / file).write_text(page(), encoding="utf-8")
