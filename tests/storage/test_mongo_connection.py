"""How the connection to MongoDB waits for a server that is down, with no server and no clock."""

import pickle

import pytest
from pymongo.errors import AutoReconnect, ConfigurationError, OperationFailure

from delta.errors import StoreError
from delta.storage.mongo import connection
from delta.storage.mongo.connection import FAIL_FAST_S, RETRY_INTERVAL_S, Connection

URI = "mongodb://user:hunter2@127.0.0.1/runs"
DOWN = AutoReconnect("connection closed")


class FakeClock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Replace the module's clock, and keep it from making a client."""
    monkeypatch.setattr(Connection, "_database", lambda self: None)
    monkeypatch.setattr(connection, "time", FakeClock())
    return connection.time


def failing_with(*errors):
    """Return a request that raises these errors in turn, and then returns "done"."""
    remaining = list(errors)

    def request(db):
        if remaining:
            raise remaining.pop(0)
        return "done"

    return request


def test_a_server_that_has_never_answered_is_not_waited_for(clock):
    with pytest.raises(StoreError, match="connection closed") as raised:
        Connection(URI, retry_s=60).execute(failing_with(DOWN))
    assert clock.now == 0
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("error", [DOWN, OperationFailure("shutting down", code=91)])
def test_a_request_is_repeated_after_an_outage_even_in_a_pickled_copy(clock, error):
    server = Connection(URI, retry_s=60)
    server.execute(failing_with())
    assert pickle.loads(pickle.dumps(server)).execute(failing_with(error, error)) == "done"
    assert clock.now == 2 * RETRY_INTERVAL_S


def test_an_error_that_is_no_outage_is_raised_at_once():
    server = Connection(URI, retry_s=60, has_answered=True)
    with pytest.raises(StoreError, match="not authorized"):
        server.execute(failing_with(OperationFailure("not authorized", code=13)))


def test_after_waiting_in_vain_requests_fail_at_once_for_a_while(clock):
    server = Connection(URI, retry_s=2, has_answered=True)
    with pytest.raises(StoreError, match="connection closed"):
        server.execute(failing_with(*[DOWN] * 100))
    assert clock.now == 2 + RETRY_INTERVAL_S
    with pytest.raises(StoreError, match="connection closed"):
        server.execute(failing_with())
    clock.sleep(FAIL_FAST_S)
    assert server.execute(failing_with()) == "done"


def test_a_server_that_is_too_old_is_to_be_upgraded():
    cause = "Server at 127.0.0.1:27017 reports wire version 8, but this version of PyMongo requires"
    with pytest.raises(StoreError, match=r"too old, so upgrade it to MongoDB \d"):
        Connection(URI, retry_s=60).execute(failing_with(ConfigurationError(cause)))
