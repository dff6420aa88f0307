"""Makes workers fork in a Python that confined code starts, as they do in the kernel.

From 3.14 this folder is the kernel's PYTHONPATH. It is all that such a Python can see of the package.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from multiprocessing import context

# Only the default changes, so that code can still call set_start_method once.
vars(context._default_context)["_default_context"] = context.ForkContext()

_others = [path for path in sys.path if path != __file__.rpartition("/")[0]]
if (_hidden := PathFinder.find_spec("sitecustomize", _others)) and _hidden.loader:  # the installation's own
    _hidden.loader.exec_module(module_from_spec(_hidden))
