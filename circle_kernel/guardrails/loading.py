"""Finding guardrails by name: ours, and those of other packages."""

from collections.abc import Sequence
from importlib.metadata import entry_points

from circle_kernel.errors import InputError
from circle_kernel.guardrails.base import Guardrail
from circle_kernel.guardrails.early_stop import EarlyStop
from circle_kernel.guardrails.prompting import Budget, PromptScreen
from circle_kernel.guardrails.screen import Feedback, Screen

ENTRY_POINT_GROUP = "circle_kernel.guardrails"
BUILT_IN: dict[str, type[Guardrail]] = {
    kind.name: kind for kind in (Screen, EarlyStop, PromptScreen, Budget, Feedback)
}


def load_guardrails(names: Sequence[str]) -> tuple[Guardrail, ...]:
    """Each named guardrail once, in the order given. `feedback` takes the place of `screen`."""
    if Feedback.name in names:
        names = [Feedback.name if name == Screen.name else name for name in names]
    return tuple(BUILT_IN[name]() if name in BUILT_IN else _plug_in(name) for name in dict.fromkeys(names))


def _plug_in(name: str) -> Guardrail:
    installed = entry_points(group=ENTRY_POINT_GROUP)
    targets = {point.value: point for point in installed.select(name=name)}
    if not targets:
        known = ", ".join([*BUILT_IN, *sorted(installed.names - BUILT_IN.keys())])
        raise InputError(f"No guardrail {name!r}: give one of {known}.")
    if len(targets) > 1:
        raise InputError(f"The guardrail {name!r} is both {' and '.join(sorted(targets))}. Uninstall one.")
    [(target, point)] = targets.items()
    try:
        loaded = point.load()
        guardrail = loaded() if isinstance(loaded, type) else loaded
        if not isinstance(guardrail, Guardrail):
            raise TypeError("it is not a circle_kernel.guardrails.Guardrail")
        if guardrail.name != name:  # runs store this name, and load it again to resume
            raise ValueError(f"its `name` is {guardrail.name!r}, which is not its entry point's")
    except (Exception, SystemExit) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"Cannot load the guardrail {name!r} from {target} ({cause}).") from error
    return guardrail
