"""Finding guardrails by name: ours, and those of other packages."""

from collections.abc import Sequence

from circle_kernel.guardrails.base import Guardrail
from circle_kernel.guardrails.early_stop import EarlyStop
from circle_kernel.guardrails.prompting import Budget, PromptScreen
from circle_kernel.guardrails.screen import Feedback, Screen
from circle_kernel.readers.entry_points import load_plug_in

BUILT_IN: dict[str, type[Guardrail]] = {
    kind.name: kind for kind in (Screen, EarlyStop, PromptScreen, Budget, Feedback)
}


def load_guardrails(names: Sequence[str]) -> tuple[Guardrail, ...]:
    """Each named guardrail once, in the order given. `feedback` takes the place of `screen`."""
    if Feedback.name in names:
        names = [Feedback.name if name == Screen.name else name for name in names]
    return tuple(
        BUILT_IN[name]() if name in BUILT_IN else load_plug_in("guardrail", name, _guardrail, BUILT_IN)
        for name in dict.fromkeys(names)
    )


def _guardrail(loaded: object) -> Guardrail:
    guardrail = loaded() if isinstance(loaded, type) else loaded
    if not isinstance(guardrail, Guardrail):
        raise TypeError("it is not a circle_kernel.guardrails.Guardrail")
    return guardrail
