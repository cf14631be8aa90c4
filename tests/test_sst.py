"""Each SST case runs where there is only loopback, and reports its own outcome."""

import socket
import sys
from pathlib import Path

import pytest

from delta.bench.isolated import isolation_prefix
from tests.support.parts import skip_or_fail

pytestmark = pytest.mark.slow

CASES = """
import os, pytest
pytestmark = pytest.mark.parametrize("engine", ["SST"])

@pytest.fixture
def spoilt():
    yield
    raise OSError("in the tear-down")

def test_fails(engine): assert engine == "a planted fault"
def test_skips(engine): pytest.skip("a planted reason")
def test_fails_afterwards(engine, spoilt): pass
def test_crashes(engine): os._exit(1)
def test_passes(engine): pass
"""


@pytest.mark.parametrize("engine", ["SST"])
def test_an_sst_case_has_loopback_alone(engine):
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert {route.split()[0] for route in routes} <= {"lo"}
    socket.create_server(("127.0.0.1", 0)).close()


def test_each_outcome_is_reported(launch, tmp_path):
    if not isolation_prefix():
        skip_or_fail("a network namespace")
    (tmp_path / "pytest.ini").write_text(
        f"[pytest]\npythonpath = '{Path(__file__).parents[1]}'\nmarkers = slow\n"
    )
    (tmp_path / "conftest.py").write_text("pytest_plugins = ['tests.support.isolation']")
    (tmp_path / "test_cases.py").write_text(CASES)
    launch.environment |= {"PYTEST_ADDOPTS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    # These cases open no socket. Without the variable they are relayed wherever this test runs.
    outside = ["env", "-u", "DELTA_LOOPBACK_ONLY"]
    command = launch.start(*outside, sys.executable, "-m", "pytest", "-ra", "--basetemp=inner")
    output = command.ends_with(1).out
    assert "3 failed, 1 passed, 1 skipped" in output
    for phrase in ("a planted fault", "a planted reason", "in the tear-down", "pytest ended"):
        assert phrase in output
