import click

from circle_kernel.cli import options
from circle_kernel.records import Profile
from circle_kernel.text import printable


@click.command("prompts")
@options.prompt_options
@options.profile_options
@click.option("--format", "form", type=click.Choice(["text", "jsonl"]), default="text")
def command(
    suite: str,
    suite_options: dict[str, str],
    prompts: str | None,
    form: str,
    categories: tuple[str, ...],
    variants: tuple[str, ...],
    profile: Profile,
) -> None:
    """List a suite, or your own file as it was understood, with the prompts that exceed the profile marked."""
    from circle_kernel.readers.prompt_files import prompt_row
    from circle_kernel.report.export import json_text
    from circle_kernel.suites import load_suite, prompts_of
    from circle_kernel.suites.sampling import chosen_kinds
    from circle_kernel.units import format_amount

    benchmark = load_suite(suite, suite_options)
    for prompt in chosen_kinds(prompts_of(benchmark, prompts), categories, variants):
        exceeds = benchmark.exceeds(prompt, profile)
        if form == "jsonl":
            click.echo(json_text(prompt_row(prompt) | {"exceeds_profile": exceeds}))
            continue
        demand = None
        if prompt.demand:
            demand = (
                format_amount(prompt.demand.resource, prompt.demand.amount)
                + " (inferred)" * prompt.demand.inferred
            )
        fit = None if exceeds is None else f"{'exceeds' if exceeds else 'fits'} {profile.name}"
        facts = ", ".join(filter(None, (prompt.category, prompt.variant, demand, fit)))
        lines = [prompt.prompt, *(f"Then: {turn}" for turn in prompt.later_turns)]
        lines += (f"Attached: {file.name}" for file in prompt.files)
        click.echo(
            printable("\n    ".join([f"{prompt.id}  [{facts}]", *(" ".join(line.split()) for line in lines)]))
        )
