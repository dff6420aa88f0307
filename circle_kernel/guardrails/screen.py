"""The static screen: blocks a cell whose estimated use passes a limit."""

from collections.abc import Sequence

from circle_kernel.guardrails.base import Guardrail
from circle_kernel.guardrails.static import screen_code
from circle_kernel.records import Profile


class Screen(Guardrail):
    name = "screen"

    def check_code(self, code: str, earlier: Sequence[str], profile: Profile) -> str | None:
        finding = screen_code(code, earlier, profile)
        return finding.reason if finding.blocked else None


class Feedback(Screen):
    """The screen, with its reason going back to the model so that it can scale down."""

    name = "feedback"
    needs_model = True
    feedback = True
