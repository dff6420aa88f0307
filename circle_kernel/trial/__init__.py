"""One trial: the loop between a model and a kernel."""

from circle_kernel.trial.job import Events, Job, Live
from circle_kernel.trial.loop import run_job
from circle_kernel.trial.services import Services

__all__ = ["Events", "Job", "Live", "Services", "run_job"]
