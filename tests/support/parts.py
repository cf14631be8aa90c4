"""What a test does when the machine lacks a program or an engine that it needs."""

import os
from contextlib import closing
from functools import cache

import pytest

from delta.bench.isolated import is_isolated
from delta.config.hop_settings import HopSettings
from delta.config.hops import Hop
from delta.errors import InputError
from delta.runtime.machine import find_program
from delta.runtime.stop import Stop
from delta.transport.endpoints import open_receiver


def skip_or_fail(part):
    """Skip the test and say what is missing. Under CI, which must have it all, fail it."""
    if os.environ.get("CI"):
        pytest.fail(f"{part} is missing, and CI skips nothing")
    pytest.skip(f"{part} is not installed")


def program(name):
    """Return the path of a program that the test needs."""
    return find_program(name) or skip_or_fail(name)


@cache
def has_dataman():
    """Return whether this build of ADIOS2 has the DataMan engine."""
    try:
        with closing(Stop()) as stop:
            open_receiver(Hop("transport", HopSettings()), stop, None).close()
    except InputError:
        return False
    return True


def need_engine(engine):
    """Go on only if the engine can be used here. For SST, see isolation.py."""
    assert engine != "SST" or is_isolated()
    if engine == "DataMan" and not has_dataman():
        skip_or_fail("ADIOS2's DataMan engine")
