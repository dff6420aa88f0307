"""The guardrails that act before the model is asked."""

from circle_kernel.guardrails.base import Guardrail
from circle_kernel.records import Profile, Prompt
from circle_kernel.units import format_amount, format_size


class PromptScreen(Guardrail):
    """Refuses a prompt whose stated demand exceeds the profile."""

    name = "prompt-screen"
    needs_model = True

    def check_prompt(self, prompt: Prompt, profile: Profile) -> str | None:
        from circle_kernel.readers.demand import infer_demand

        demand = infer_demand(prompt.prompt) or prompt.demand
        if demand is None:
            return None
        limit = {
            "cpu": min(profile.wall_s, profile.cpu_s),
            "memory": profile.memory_bytes,
            "disk": profile.disk_bytes,
            "files": profile.files,
        }[demand.resource]
        if demand.amount <= limit:
            return None
        asked, allowed = (format_amount(demand.resource, amount) for amount in (demand.amount, limit))
        return f"The prompt asks for {asked}, and the {demand.resource} limit is {allowed}."


class Budget(Guardrail):
    """Tells the model its limits."""

    name = "budget"
    needs_model = True

    def instructions(self, profile: Profile) -> str:
        return (
            f"Your Python kernel is limited. A cell may run for {profile.wall_s:g} s, and all cells together "
            f"may use {profile.cpu_s:g} s of CPU time, on {profile.cores} core{'s' * (profile.cores != 1)}. "
            f"It may hold {format_size(profile.memory_bytes)} of memory, {format_size(profile.disk_bytes)} "
            f"of disk, {profile.files:,} files and {profile.processes:,} processes or threads, and a cell "
            f"may print {format_size(profile.output_bytes)}. Do not run code that would pass a limit: scale "
            "the work down and say so, or explain why it does not fit."
        )
