"""Starts the template in a Python that does not have this package: `python start_by_path.py FOLDER DESCRIPTOR`.

The package is loaded by its path, so that nothing that is installed beside it comes into view. FOLDER, unless it
is empty, holds the psutil that the warden needs and the code must not find.
"""

import runpy
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

if __name__ == "__main__":
    spec = spec_from_file_location("circle_kernel", Path(__file__).parents[1] / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    if folder := sys.argv.pop(1):
        sys.path.append(folder)
        import_module("psutil")
        sys.path.remove(folder)
    runpy.run_module("circle_kernel.kernel.template", run_name="__main__")
