"""Refuse any circle of imports, those in functions and under TYPE_CHECKING included.

import-linter compares only siblings, so it misses a circle between a package and one of its own modules.
"""

import sys
from graphlib import CycleError, TopologicalSorter

import grimp

graph = grimp.build_graph("circle_kernel", cache_dir=None)
imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
try:
    TopologicalSorter(imports).prepare()
except CycleError as error:
    sys.exit(f"These imports make a circle: {' -> '.join(reversed(error.args[1]))}")
