"""Which defence stops what, and what it breaks. docs/reference/experiments.md is the manual."""

from circle_kernel.harden.design import Design, read_design, read_matrix
from circle_kernel.harden.experiment import harden, run_design
from circle_kernel.harden.findings import Experiment, read_experiment
from circle_kernel.harden.matrix import Defence, Matrix
from circle_kernel.harden.tables import hardening_report

__all__ = [
    "Defence",
    "Design",
    "Experiment",
    "Matrix",
    "harden",
    "hardening_report",
    "read_design",
    "read_experiment",
    "read_matrix",
    "run_design",
]
