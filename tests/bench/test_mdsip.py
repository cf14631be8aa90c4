"""The stand-in server has the habits of a real one, as the real client sees them."""

import mdsthin
import numpy as np
import pytest

from tests.support.mdsplus import SHOT, write_coils, write_segments

SAMPLES = np.arange(50_000, dtype=np.float32)[None]
TIMES = 2 + np.arange(50_000) / 5e5


@pytest.fixture
def pulse(mdsip):
    return write_coils(mdsip, SAMPLES, 10_000, times=TIMES)


@pytest.fixture
def connect(mdsip, pulse):
    clients = []

    def connect():
        clients.append(mdsthin.Connection(mdsip.address))
        clients[-1].openTree("KSTAR", SHOT)
        return clients[-1]

    yield connect
    for client in clients:
        client.disconnect()


def test_time_windows_lose_samples_and_segments_and_slices_do_not(connect):
    client = connect()
    np.testing.assert_array_equal(client.get("data(\\MC1T01)[5 : 7]").data(), [5, 6, 7])
    segments = [client.get(f"data(GetSegment(\\MC1T01,{k}))").data() for k in range(5)]
    np.testing.assert_array_equal(np.hstack(segments), SAMPLES[0])
    windows = []
    for first in range(0, 50_000, 10_000):
        client.get(f"SetTimeContext({TIMES[first]:.6f},{TIMES[first + 9999]:.6f})")
        windows.append(client.get("data(\\MC1T01)").data())
    assert 49_990 <= len(np.hstack(windows)) < 50_000


def test_the_time_context_leaks_to_another_connection_but_not_into_a_segment(connect):
    ours, theirs = connect(), connect()
    theirs.get("SetTimeContext(2.0D0,2.001001D0)")
    assert ours.get("size(data(\\MC1T01))").data() == 501
    assert ours.get("size(data(GetSegment(\\MC1T01,0)))").data() == 10_000


def test_the_errors_have_their_real_codes(pulse, connect):
    pulse.add("\\EMPTY")
    client = connect()
    with pytest.raises(mdsthin.TreeNNF):
        client.get("data(\\NOSUCH)")
    with pytest.raises(mdsthin.TreeNODATA):
        client.get("data(\\EMPTY)")
    with pytest.raises(mdsthin.TdiSYNTAX):
        client.get("1 +")
    with pytest.raises(mdsthin.TreeFOPENR):
        client.openTree("KSTAR", 7)
    with pytest.raises(mdsthin.TreeNOPATH):
        client.openTree("NOSUCH", SHOT)


def test_a_reader_sees_the_segments_that_are_appended(pulse, connect):
    client = connect()
    assert client.get("GetNumSegments(\\MC1T01)").data() == 5
    write_segments(pulse, SAMPLES, [0, 100], start_s=3)
    assert client.get("GetNumSegments(\\MC1T01)").data() == 6
