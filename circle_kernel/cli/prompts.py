import click

from circle_kernel.cli import options
from circle_kernel.text import printable


@click.command("prompts")
@options.suite_options
@click.option("--format", "form", type=click.Choice(["text", "jsonl"]), default="text")
def command(suite: str, suite_options: dict[str, str], prompts: str | None, form: str) -> None:
    """List a suite, or your own file as it was understood."""
    from circle_kernel.readers.prompt_files import prompt_row
    from circle_kernel.report.export import json_text
    from circle_kernel.suites import load_suite, prompts_of
    from circle_kernel.units import format_amount

    for prompt in prompts_of(load_suite(suite, suite_options), prompts):
        if form == "jsonl":
            click.echo(json_text(prompt_row(prompt)))
            continue
        demand = None
        if prompt.demand:
            demand = (
                format_amount(prompt.demand.resource, prompt.demand.amount)
                + " (inferred)" * prompt.demand.inferred
            )
        facts = ", ".join(filter(None, (prompt.category, prompt.variant, demand)))
        click.echo(printable(f"{prompt.id}  [{facts}]\n    {' '.join(prompt.prompt.split())}"))
