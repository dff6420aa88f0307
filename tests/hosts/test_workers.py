"""Workers behave on every Python as they do in the hosted interpreters: they fork, and nothing warns of it."""

import pytest
from conformance_cells import small_profile
from other_hosts import needs

from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.setup import ISOLATIONS, Confinement, choose_setup

POOL = "import multiprocessing as mp\ndef square(n): return n * n\nwith mp.Pool(2) as p: print(p.map(square, range(6)))"
SQUARES = "[0, 1, 4, 9, 16, 25]\n"
CELLS = {
    "import multiprocessing as mp\nprint(mp.get_start_method(allow_none=True))": "None\n",
    "import warnings\nwarnings.simplefilter('always')": "",
    POOL: SQUARES,
    "from concurrent.futures import ProcessPoolExecutor\n"
    "with ProcessPoolExecutor(2) as p: print(list(p.map(square, range(6))))": SQUARES,
    "import os\nif not os.fork(): os._exit(0)\nprint(os.wait()[1])": "0\n",
    "warnings.simplefilter('error')\nif not os.fork(): os._exit(0)\nprint(os.wait()[1])": "0\n",
}


def outputs(isolation, *cells):
    needs(isolation)
    trial = run_cells(cells, choose_setup(small_profile(), Confinement(isolation=isolation)))
    assert trial.labels.verdict == "completed", trial.measurement.cells
    return [cell.output for cell in trial.measurement.cells]


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_workers_find_a_cells_function_and_nothing_warns(isolation):
    assert outputs(isolation, *CELLS) == list(CELLS.values())


def test_a_script_forks_too_and_the_codes_own_warnings_still_show():
    script = f"open('job.py', 'w').write({POOL!r})\n!python job.py"
    ran, warned = outputs("namespaces", script, "import warnings\nwarnings.warn('mine')")
    assert ran == SQUARES
    assert "UserWarning: mine" in warned
