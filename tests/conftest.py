import importlib

import pytest
from hypothesis import settings

from delta.sources.kstar.simulator import simulate
from delta.spectral._cpu import instruction_sets
from delta.stop import Stop

pytest.register_assert_rewrite("tests.support")
mongod = importlib.import_module("tests.support.mongod")
processes = importlib.import_module("tests.support.processes")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    """A developer's own database must never be written to."""
    monkeypatch.delenv("DELTA_MONGO_URI", raising=False)


@pytest.fixture(params=instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("DELTA_INSTRUCTION_SET", request.param)
    return request.param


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
    with mongod.Mongod(tmp_path_factory.mktemp("mongod")) as server:
        yield server


@pytest.fixture
def mongo_uri(mongo_server):
    return mongo_server.new_database()


@pytest.fixture
def launch(tmp_path):
    """Starts commands, and sees that none of their processes outlives the test."""
    launcher = processes.Launcher(tmp_path)
    yield launcher
    launcher.end_all()
