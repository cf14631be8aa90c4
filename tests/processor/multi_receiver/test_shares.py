"""How the chunks are divided among receivers, and which configs allow that."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from delta.errors import InputError
from delta.processor.multi_receiver.shares import require_shareable, share_of
from delta.storage import store_for
from tests.support.records import load


@given(st.integers(1, 9), st.sets(st.integers(0, 8)), st.integers(1, 600), st.integers(0, 3))
def test_every_chunk_has_one_receiver_and_none_loses_its_own(count, absent, n_chunks, reach):
    absent = {number for number in absent if number < count} - {count // 2}
    present = [number for number in range(count) if number not in absent]
    shares = [share_of(number, count, absent, n_chunks, reach) for number in present]
    assert sorted(chunk for share in shares for chunk in share) == list(range(n_chunks))
    for number, share in zip(present, shares, strict=True):
        assert not share_of(number, count, (), n_chunks, reach) - share
    if not reach:
        assert max(map(len, shares)) - min(map(len, shares)) <= 2


def test_margins_add_an_eighth():
    share = share_of(1, 4, (), 640, reach=1)
    assert (len(share), len(share.widened(1))) == (160, 180)


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"receiver": 2}, "receiver 2 is not among the 2"),
        ({"receivers": 0}, "receivers"),
        ({"transport": {"protocol": "plain"}}, 'with protocol "plain"'),
        ({"transport": {"archive": "a.h5"}}, "an archive on the last hop"),
        ({"transport": {"engine": "HDF5", "delete_stored": True}}, "delete_stored"),
        ({"transport": {"streams": 25}}, "lower streams to 24"),
        ({"storage": {"backend": "null"}}, "give it a storage.path"),
        ({}, "give each processor its --receiver, from 0 to 1"),
    ],
)
def test_what_cannot_be_shared_is_refused(tmp_path, settings, phrase):
    def start():
        source = {"kind": "array", "path": "a.npy"}
        config = load(tmp_path, **{"source": source, "receivers": 2} | settings)
        require_shareable(config, store_for(config.storage))

    with pytest.raises(InputError, match=phrase):
        start()
