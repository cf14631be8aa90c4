"""The real parts that a user's machine may lack."""

import os
from contextlib import closing
from functools import cache

import pytest

from delta.bench.isolated import is_isolated
from delta.chain.check import require_dataman
from delta.errors import InputError
from delta.runtime.machine import find_program
from delta.runtime.stop import Stop


def missing(part):
    if os.environ.get("CI"):
        pytest.fail(f"{part} is missing, and CI skips nothing")
    pytest.skip(f"{part} is not installed")


def program(name):
    return find_program(name) or missing(name)


@cache
def has_dataman():
    try:
        with closing(Stop()) as stop:
            require_dataman(stop)
    except InputError:
        return False
    return True


def need_engine(engine):
    assert engine != "SST" or is_isolated()
    if engine == "DataMan" and not has_dataman():
        missing("ADIOS2's DataMan engine")
