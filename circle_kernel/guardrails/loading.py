"""Finding guardrails by name: ours, and those of other packages."""

from collections.abc import Iterable, Sequence

from circle_kernel.errors import InputError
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


def modelless_guardrails(given: Iterable[str | Guardrail]) -> tuple[Guardrail, ...]:
    """For code that no live model writes. A result must not name a guardrail that had no way to act."""
    given = list(given)
    named = load_guardrails([each for each in given if isinstance(each, str)])
    if needy := next((guardrail for guardrail in named if guardrail.needs_model), None):
        raise InputError(f"The guardrail {needy.name} acts on a live model, so use it with `bench`.")
    return (*named, *(each for each in given if not isinstance(each, str)))
