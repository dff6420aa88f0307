"""Which defence stops what, and what it breaks. docs/hardening.md is the manual."""

from circle_kernel.harden.experiment import Experiment, harden
from circle_kernel.harden.matrix import Defence, Matrix, read_matrix
from circle_kernel.harden.tables import hardening_report

__all__ = ["Defence", "Experiment", "Matrix", "harden", "hardening_report", "read_matrix"]
