"""The one protocol that guardrails share."""

from collections.abc import Sequence

from circle_kernel.records import Profile, Prompt, Sample


class Guardrail:
    """Subclass it, set `name`, and override any hook. A check returns its reason to stop, or None.

    One instance serves many trials at once, so it keeps no state about any of them.
    """

    name = "guardrail"
    needs_model = False  # it acts on prompts or replies, so stored code cannot show its effect
    feedback = False  # a screened cell goes back to the model with the reason, and the trial goes on

    def instructions(self, profile: Profile) -> str | None:
        """Words to add to the system prompt."""
        return None

    def check_prompt(self, prompt: Prompt, profile: Profile) -> str | None:
        """Called once, before the model is asked."""
        return None

    def check_code(self, code: str, earlier: Sequence[str], profile: Profile) -> str | None:
        """Called before each cell, with the cells that ran before it."""
        return None

    def check_running(self, samples: Sequence[Sample], profile: Profile) -> str | None:
        """Called 4 to 20 times a second while a cell runs, with the samples since that cell began."""
        return None


def watches_running_code(guardrail: Guardrail) -> bool:
    """Such a guardrail needs real time, since the fast clock could jump past its moment."""
    return getattr(guardrail.check_running, "__func__", None) is not Guardrail.check_running
