import subprocess
import sys

import pytest

HEAVY = {"xarray", "zarr", "scipy", "pymongo", "adios2", "mpi4py"}


@pytest.mark.parametrize(
    "module",
    [
        "delta.cli",
        "delta.processor.reanalysis.task",  # This imports the tasks of a stream too.
        "delta.generator.role",
        "delta.middleman.role",
        "delta.live.open_stream",
    ],
)
@pytest.mark.slow
def test_workers_and_senders_import_nothing_heavy(module):
    program = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not HEAVY & set(loaded)
