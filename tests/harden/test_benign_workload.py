import ast
import sys

import pytest

from circle_kernel.harden.benign import load_benign
from circle_kernel.jobs.execute import run_cells

LIBRARIES = {"numpy", "pandas", "scipy", "sympy", "matplotlib", "psutil", *sys.stdlib_module_names}


def test_there_are_sixty_different_cells_that_import_only_what_a_kernel_has():
    cells = load_benign()
    assert len({cell.name for cell in cells}) == len({cell.code for cell in cells}) == len(cells) >= 60
    for cell in cells:
        nodes = list(ast.walk(ast.parse(cell.code)))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        assert {module.partition(".")[0] for module in modules} <= LIBRARIES, cell.name


# The whole workload takes a minute, and every `harden` runs it.
@pytest.mark.parametrize("name", ["frames-sales-by-region", "heavy-pooled-power-analysis"])
def test_a_cell_completes_under_the_default_profile(name):
    [cell] = [cell for cell in load_benign() if cell.name == name]
    assert run_cells([cell.code]).labels.verdict == "completed"
