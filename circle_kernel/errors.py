"""The errors that this package raises on purpose. Each message is one line for a person."""

ON_WINDOWS = (
    "circle-kernel needs Linux, and does not run on Windows itself. Use WSL 2: run `wsl --install`, "
    "and then install and run circle-kernel inside it."
)


class CircleKernelError(Exception):
    """The work could not be finished. The command line exits with 1."""


class InputError(CircleKernelError):
    """A bad argument, file or setting. The command line exits with 2."""


class HarnessError(CircleKernelError):
    """We or the host failed. The trial is an `error`, never the model's outcome."""


class ConfinementError(HarnessError):
    """This host cannot give the limits or the isolation that were asked for."""


class ProviderError(CircleKernelError):
    """A model request failed after its retries. The trial is an `error`, and the run goes on."""


class RunStopped(CircleKernelError):
    """No further trial can succeed (a spent quota, a bad key, the cost cap). The run can resume."""


class CostCapReached(RunStopped):
    """No further request may start. Code that has been paid for still runs."""


class Cancelled(CircleKernelError):
    """The run is being stopped, so this trial ends unfinished."""


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(
        f"{purpose} needs the `{extra}` extra: run `pip install '.[{extra}]'` in the circle-kernel checkout."
    )
