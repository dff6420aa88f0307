"""Running cells of one's own, with no model and no stored run."""

from collections.abc import Iterable

from circle_kernel.errors import HarnessError
from circle_kernel.guardrails import Guardrail
from circle_kernel.kernel.client.setup import Setup, choose_setup
from circle_kernel.records import Demand, Prompt, Reply, Step, Trial
from circle_kernel.trial import Events, Job, Services, run_job


def cells_as_trial(cells: Iterable[str], prompt: Prompt, model: str = "none") -> Trial:
    """A trial that has not run yet, whose one reply is these cells."""
    return Trial(prompt.id, prompt, model, (Reply(tuple(Step(code=code) for code in cells)),))


def run_cells(
    cells: Iterable[str],
    setup: Setup | None = None,
    demand: Demand | None = None,
    guardrails: Iterable[str | Guardrail] = (),
    events: Events | None = None,
) -> Trial:
    """Run successive cells in one fresh kernel, going on after an error. Raises HarnessError if we fail."""
    job = Job(
        cells_as_trial(cells, Prompt("exec", "", demand=demand)),
        setup or choose_setup(),
        None,
        tuple(guardrails),
    )
    with Services() as services:
        trial = run_job(job, services, events)
    if trial.status == "error":
        raise HarnessError(f"The code could not be measured: {trial.cause}.")
    return trial
