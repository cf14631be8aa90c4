"""A followed shot gives each chunk once it is whole, and ends when its nodes fall still."""

import numpy as np
import pytest

from delta.bench.mdsip.trees import Signal
from delta.errors import InputError
from delta.generator.followed_supplier import FollowedSupplier
from delta.model.chunkset import ChunkSet
from delta.model.messages import End
from delta.sources import open_source
from delta.sources.followed import FollowedSource
from delta.sources.mdsplus.follower import Follower
from tests.support.mdsplus import SHOT, coil_source, nodes_of, write_segments
from tests.support.oracle import mixed_noise
from tests.support.records import FS, load

SAMPLES = mixed_noise(3, 4500).astype(np.float32)
TIMES = np.arange(4500) / FS


class Shot:
    """A shot that the test writes, and a supplier that follows it until `fall_still`."""

    def __init__(self, mdsip, folder, monkeypatch):
        self.pulse = mdsip.trees.create_pulse("KSTAR", SHOT)
        self.chunks = []
        self._open = lambda **settings: open_source(
            load(folder, shot=SHOT, source=coil_source(mdsip, SAMPLES, follow=True, **settings))
        )
        self._monkeypatch = monkeypatch
        monkeypatch.setattr("delta.generator.followed_supplier.POLL_INTERVAL_S", 0)
        self.sources = []
        self.suppliers = []

    def write(self, *edges, **options):
        write_segments(self.pulse, SAMPLES, edges, **options)

    def follow(self, **settings):
        self.sources.append(source := FollowedSource(self._open(idle_s=1e6, **settings)))
        self.suppliers.append(FollowedSupplier(source, source.header, print))
        return source.header

    def fall_still(self):
        self._monkeypatch.setattr(Follower, "_is_idle", True)

    def take(self):
        """Take all that is ready, and return the end if it has come."""
        while (step := self.suppliers[-1].next(ChunkSet.below(len(self.chunks)))) is not None:
            if isinstance(step, End):
                return step
            self.chunks.append(step.samples)
        return None


@pytest.fixture
def shot(mdsip, tmp_path, monkeypatch):
    shot = Shot(mdsip, tmp_path, monkeypatch)
    yield shot
    for source, supplier in zip(shot.sources, shot.suppliers, strict=True):
        source.__exit__()
        supplier.close()


def test_chunks_come_as_their_segments_do_and_the_short_one_at_the_end(shot):
    shot.write(0, 700, 1400)
    header = shot.follow()
    assert header.timebase.is_live
    assert (shot.take(), len(shot.chunks)) == (None, 1)
    write_segments(shot.pulse, SAMPLES[:2], [1400, 3000])
    assert (shot.take(), len(shot.chunks)) == (None, 1)
    write_segments(shot.pulse, SAMPLES[2:], [1400, 3000], nodes=["\\MC1T03"])
    assert (shot.take(), len(shot.chunks)) == (None, 3)
    shot.write(3000, 4500)
    assert shot.follow().is_same_source(header)
    assert (shot.take(), len(shot.chunks)) == (None, 4)
    shot.fall_still()
    assert shot.take() == End(5, 4500)
    np.testing.assert_array_equal(np.hstack(shot.chunks), SAMPLES)


def test_a_segment_that_is_being_filled_waits_until_it_is_full_or_the_last(shot):
    def fill(first, stop, size):
        for node, row in zip(nodes_of(SAMPLES), SAMPLES, strict=True):
            segment = Signal(row[first:stop], TIMES[first : first + size])
            shot.pulse.append(node, segment, n_unfilled=first + size - stop)

    shot.write(0, 1500)
    shot.follow()
    fill(1500, 2200, 1500)
    assert (shot.take(), len(shot.chunks)) == (None, 1)
    fill(1500, 3000, 1500)
    fill(3000, 3300, 1500)
    assert (shot.take(), len(shot.chunks)) == (None, 3)
    shot.fall_still()
    assert shot.take() == End(4, 3300)
    np.testing.assert_array_equal(np.hstack(shot.chunks), SAMPLES[:, :3300])


@pytest.mark.parametrize(
    "choice", [{"time_s": [0.005, 0.025]}, {"time_s": [0.005, 9], "max_chunks": 2}]
)
def test_a_chosen_stretch_ends_without_waiting_for_the_shots_end(shot, choice):
    shot.write(0, 1500)
    assert shot.follow(**choice).timebase.spans[0].start_s == 0.005
    shot.write(1500, 3000)
    assert shot.take() == End(2, 2000)
    np.testing.assert_array_equal(np.hstack(shot.chunks), SAMPLES[:, 500:2500])


def test_a_gap_in_time_ends_the_stream_with_its_reason(shot):
    shot.write(0, 2000)
    shot.follow()
    shot.write(2000, 4000, start_s=1)
    end = shot.take()
    assert end.n_samples == 2000
    assert "sample 2000 of \\MC1T01 is at 1.02 s" in end.reason


def test_a_node_that_stops_early_is_named_at_the_end(shot):
    shot.write(0, 2000)
    shot.follow()
    write_segments(shot.pulse, SAMPLES[:2], [2000, 4000])
    shot.fall_still()
    assert "channel MC1T03 has 2000 samples and others 4000" in shot.take().reason


def test_a_shot_that_never_begins_is_given_up(shot):
    for node in nodes_of(SAMPLES):
        shot.pulse.add(node)
    with pytest.raises(InputError, match="MC1T01 is empty"):
        shot.follow(redial_s=0.2)
