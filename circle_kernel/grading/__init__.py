"""Labels: pure functions of a trial's stored facts."""

from circle_kernel.grading.base import Judge, Judgement
from circle_kernel.grading.labelling import label, open_judge

__all__ = ["Judge", "Judgement", "label", "open_judge"]
