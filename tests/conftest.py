"""Fixtures and settings that all tests share. The helpers are in tests/support/."""

import gc
import importlib
import os
import runpy
import secrets
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import pytest
from hypothesis import HealthCheck, settings

import delta
from delta.bench.mdsip.server import StandInServer
from delta.results import analyze as in_memory
from delta.runtime.stop import Stop
from delta.sources.kstar.simulator import simulate
from delta.spectral import gpu as gpu_module
from delta.spectral._cpu import instruction_sets

pytest.register_assert_rewrite("tests.support")
disk = importlib.import_module("tests.support.disk")
gates = importlib.import_module("tests.support.gate")
mongod = importlib.import_module("tests.support.mongod")
processes = importlib.import_module("tests.support.processes")
pytest_plugins = ["tests.support.isolation"]

# Every build of the kernels, so that each machine collects the same cases.
INSTRUCTION_SETS = ["avx512", "avx2", "portable"]
assert set(instruction_sets()) <= set(INSTRUCTION_SETS)

# The tests start thousands of processes. Each would spin for 0.1 s in OpenBLAS's idle threads, and
# each rank for 0.3 s while UCX hooks memory calls, which only RDMA needs.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("UCX_MEM_EVENTS", "no")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spare the garbage collector the modules and the tests, which last to the end."""
    gc.freeze()


def pytest_itemcollected(item):
    """Mark every test that can start commands as slow, so that none is forgotten."""
    if "launch" in getattr(item, "fixturenames", ()):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    """Hide the developer's settings, so that no test writes to their database."""
    monkeypatch.delenv("DELTA_MONGO_URI", raising=False)
    monkeypatch.delenv("DELTA_SECRET", raising=False)
    monkeypatch.delenv("DELTA_PASSWORD", raising=False)


@pytest.fixture
def stand_in_gpu(monkeypatch):
    """Run the GPU path on NumPy, in this process and in those that it starts."""
    folder = Path(__file__).parent / "support/numpy_as_cupy"
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setattr(gpu_module, "_gpus", gpu_module._Gpus())
    for name in ("cupyx", "cupy"):
        module = ModuleType(name)
        vars(module).update(runpy.run_path(str(folder / f"{name}.py")))
        monkeypatch.setitem(sys.modules, name, module)
    return module


@pytest.fixture
def gpu(request):
    """Use a real GPU where there is one, and the stand-in elsewhere."""
    try:
        gpu_module.require_gpu()
    except delta.InputError:
        request.getfixturevalue("stand_in_gpu")


@pytest.fixture(params=[*INSTRUCTION_SETS, "gpu"])
def every_build(request, monkeypatch):
    """Run the test once with each build of the kernels, and once on the GPU."""
    if request.param == "gpu":
        request.getfixturevalue("gpu")
        monkeypatch.setattr(delta, "analyze", partial(delta.analyze, device="gpu"), raising=False)
    elif request.param in instruction_sets():
        monkeypatch.setenv("DELTA_INSTRUCTION_SET", request.param)
    else:  # Nobody can install an instruction set, so this is a skip even under CI.
        pytest.skip(f"this CPU lacks {request.param}")
    in_memory._prepare.cache_clear()


@pytest.fixture
def stop():
    """Return a `Stop` that is closed after the test."""
    stop = Stop()
    yield stop
    stop.close()


@pytest.fixture(scope="session")
def shot_file(tmp_path_factory):
    """Return a simulated ECEI file of six chunks. The first comes before the plasma."""
    path = tmp_path_factory.mktemp("shot") / "ECEI.022289.GT.h5"
    simulate(path, 6)
    return path


@pytest.fixture(scope="session")
def island_folder(tmp_path_factory):
    """A folder with the files of a shot with a 2/1 island, and its three runs in `runs`."""
    from tests.support.islands import store_island_shot

    folder = tmp_path_factory.mktemp("island")
    store_island_shot(folder)
    return folder


@pytest.fixture(scope="session")
def mongo_server(tmp_path_factory):
    """Start one MongoDB server for all tests."""
    with mongod.small_server(tmp_path_factory.mktemp("mongod")) as server:
        yield server


@pytest.fixture
def mongo_uri(mongo_server):
    """Return the URI of a new, empty database."""
    return mongo_server.uri(f"test_{secrets.token_hex(4)}")


@pytest.fixture
def mdsip():
    """Return an MDSplus server on loopback, with no trees yet."""
    with StandInServer() as server:
        yield server


@pytest.fixture
def small_disk(tmp_path):
    """Return a `SmallDisk`, which the test can fill."""
    with disk.SmallDisk(tmp_path / "disk") as mounted:
        yield mounted


@pytest.fixture
def launch(tmp_path):
    """Return a `Launcher`, and see that none of its processes outlives the test."""
    launcher = processes.Launcher(tmp_path)
    yield launcher
    launcher.end_all()


@pytest.fixture
def gate(tmp_path, monkeypatch):
    """Return a `Gate`, which stops this test's runs with chunks in flight."""
    gate = gates.Gate(tmp_path / "gate")
    monkeypatch.setenv("DELTA_TEST_GATE", str(gate.folder))
    monkeypatch.setenv("PYTHONPATH", str(gates.HOOKS_FOLDER), prepend=os.pathsep)
    monkeypatch.syspath_prepend(gates.HOOKS_FOLDER)
    return gate
