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
from delta.bench.isolated import is_isolated
from delta.results import analyze as in_memory
from delta.runtime.stop import Stop
from delta.sources.kstar.simulator import simulate
from delta.spectral import gpu as card
from delta.spectral._cpu import instruction_sets

pytest.register_assert_rewrite("tests.support")
disk = importlib.import_module("tests.support.disk")
mongod = importlib.import_module("tests.support.mongod")
processes = importlib.import_module("tests.support.processes")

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


def pytest_collection_modifyitems(items):
    """SST listens on every interface, so test_sst.py runs its cases where there is no other."""
    if not is_isolated():
        params = {item: getattr(getattr(item, "callspec", None), "params", {}) for item in items}
        items[:] = [item for item in items if params[item].get("engine") != "SST"]


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    """A developer's own database must never be written to."""
    monkeypatch.delenv("DELTA_MONGO_URI", raising=False)
    monkeypatch.delenv("DELTA_SECRET", raising=False)


@pytest.fixture
def stand_in_gpu(monkeypatch):
    """The GPU path on NumPy, in this process and in those that it starts."""
    folder = Path(__file__).parent / "support/numpy_as_cupy"
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setattr(card, "_gpus", card._Gpus())
    for name in ("cupyx", "cupy"):
        module = ModuleType(name)
        vars(module).update(runpy.run_path(str(folder / f"{name}.py")))
        monkeypatch.setitem(sys.modules, name, module)
    return module


@pytest.fixture
def gpu(request):
    """A real one where there is one, and else the stand-in."""
    try:
        card.require_gpu()
    except delta.InputError:
        request.getfixturevalue("stand_in_gpu")


@pytest.fixture(params=[*instruction_sets(), "gpu"])
def every_build(request, monkeypatch):
    """Has delta.analyze use each build of the kernels that this machine can run, and the GPU."""
    if request.param == "gpu":
        request.getfixturevalue("gpu")
        monkeypatch.setattr(delta, "analyze", partial(delta.analyze, device="gpu"), raising=False)
    else:
        monkeypatch.setenv("DELTA_INSTRUCTION_SET", request.param)
    in_memory._prepare.cache_clear()


@pytest.fixture
def stop():
    stop = Stop()
    yield stop
    stop.close()


@pytest.fixture(scope="session")
def shot_file(tmp_path_factory):
    """Six simulated chunks; the first comes before the plasma."""
    path = tmp_path_factory.mktemp("shot") / "ECEI.022289.GT.h5"
    simulate(path, 6)
    return path


@pytest.fixture(scope="session")
def mongo_server(tmp_path_factory):
    with mongod.small_server(tmp_path_factory.mktemp("mongod")) as server:
        yield server


@pytest.fixture
def mongo_uri(mongo_server):
    return mongo_server.uri(f"test_{secrets.token_hex(4)}")


@pytest.fixture
def small_disk(tmp_path):
    with disk.SmallDisk(tmp_path / "disk") as made:
        yield made


@pytest.fixture
def launch(tmp_path):
    """Starts commands, and sees that none of their processes outlives the test."""
    launcher = processes.Launcher(tmp_path)
    yield launcher
    launcher.end_all()
