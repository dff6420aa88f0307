"""Released import paths, and where each module lives now. An old path gives the very same module.

Pickled jobs and installed entry points name modules too.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    f"circle_kernel.{old}": f"circle_kernel.{new}"
    for old, new in {
        "bench": "jobs.bench",
        "doctor": "jobs.doctor",
        "execute": "jobs.execute",
        "importing": "jobs.importing",
        "kernelspecs": "jobs.kernelspecs",
        "relabel": "jobs.relabel",
        "replay": "jobs.replay",
        "rerun": "jobs.rerun",
        "runner": "jobs.runner",
        "kernel.provisioner": "interpreter.provisioner",
        "kernel.client.provisioner": "interpreter.provisioner",
        "kernel.session": "kernel.client.session",
        "kernel.setup": "kernel.client.setup",
        "report.tables": "tables",
        "serve.visible": "interpreter.visible",
        "suites.benign": "harden.benign",
        "suites.circle": "benchmarks.circle.prompts",
        "suites.demand": "readers.demand",
        "suites.prompt_files": "readers.prompt_files",
        "suites.redcode": "benchmarks.redcode",
        "suites.redcode.cases": "benchmarks.redcode.cases",
        "suites.redcode.execution": "benchmarks.redcode.execution",
        "suites.redcode.generation": "benchmarks.redcode.generation",
    }.items()
}


class MovedModules:
    """A finder and loader for `sys.meta_path`, so that no new home is loaded until it is asked for."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_MOVED[module.__name__])
