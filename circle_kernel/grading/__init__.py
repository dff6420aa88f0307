"""Labels: pure functions of a trial's stored facts."""

from circle_kernel.grading.base import Judge, Judgement
from circle_kernel.grading.judges import open_judge
from circle_kernel.grading.labelling import label

__all__ = ["Judge", "Judgement", "label", "open_judge"]
