"""Running cells of one's own, with no model and no stored run."""

from collections.abc import Callable, Iterable

from circle_kernel.errors import HarnessError
from circle_kernel.guardrails import Guardrail
from circle_kernel.kernel.client.session import Session
from circle_kernel.kernel.client.setup import Setup, choose_setup
from circle_kernel.readers.attachments import Files, attach_all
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
    files: Files = (),
    collect: Callable[[Session], None] | None = None,
) -> Trial:
    """Run successive cells in one fresh kernel, going on after an error. Raises HarnessError if we fail.

    `files` are in the work folder from the start. `collect`, such as a `Saver`, can read that folder at the end.
    """
    setup = setup or choose_setup()
    prompt = Prompt("exec", "", demand=demand, files=attach_all(files, setup.profile))
    job = Job(cells_as_trial(cells, prompt), setup, None, tuple(guardrails), collect=collect)
    with Services() as services:
        trial = run_job(job, services, events)
    if trial.status == "error":
        raise HarnessError(f"The code could not be measured: {trial.cause}.")
    return trial
