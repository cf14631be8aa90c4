"""The idle helper processes of `--watch`, with a stand-in for the process."""

import pytest

from delta.config.hop_settings import HopSettings
from delta.config.hops import Hop
from delta.transport.adios import engine
from delta.transport.helper_pool import HelperPool


@pytest.fixture
def started(monkeypatch):
    helpers = []

    class Helper:
        def __init__(self, hop):
            self.hop = hop
            self.is_alive = True
            helpers.append(self)

        def await_start(self, stop):
            pass

        def close(self):
            self.is_alive = False

    monkeypatch.setattr(engine, "Engine", Helper)
    return helpers


def hop_with(name, streams=1):
    return Hop("transport", HopSettings(engine=name, streams=streams))


def test_the_pool_keeps_exactly_the_helpers_that_its_hops_need(started, stop):
    pool = HelperPool()
    pool.fill([hop_with("DataMan", 2), hop_with("HDF5")], stop)
    assert len(started) == 2
    pool.fill([hop_with("DataMan"), hop_with("BP5")], stop)
    assert [helper.is_alive for helper in started] == [True, False, True]
    assert pool.take(hop_with("BP5")) is started[2]
    assert pool.take(hop_with("BP5")) is None
    pool.close()
    assert [helper.is_alive for helper in started] == [False, False, True]


def test_a_helper_that_has_died_is_replaced(started, stop):
    pool, hop = HelperPool(), hop_with("BP4")
    pool.fill([hop], stop)
    started[0].is_alive = False
    assert pool.take(hop) is None
    pool.fill([hop], stop)
    assert pool.take(hop) is started[1]
