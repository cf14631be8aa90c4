"""Which chunks the scores put first, judged by planted events."""

from contextlib import closing

import numpy as np
import pytest

from delta.bench.inline import read_chunks
from delta.bench.triage.shots import draw_rare_shot
from delta.errors import InputError
from delta.model.chunkset import ChunkSet
from delta.sources import open_source
from delta.sources.kstar.hard_shots.plasma import write_hard_shot
from delta.triage.ranking import LiveRanking
from tests.support.records import array_source, load
from tests.support.triage import (
    CHUNK_SIZE,
    N_CHUNKS,
    TIME_S,
    add_burst,
    quiet_samples,
    rank_source,
    ranking_of,
)

FOLLOWED = {"kind": "mdsplus", "server": "127.0.0.1", "tree": "t", "nodes": ["a"], "follow": True}
SCORES = """
def late(chunk):
    return chunk.time[0]

def spread(chunk):
    return chunk.signal[3].std()

def fails(chunk):
    return 1 / int(chunk.time[0] < 0.1)

def talks(chunk):
    return "high"

def knows_nothing(chunk):
    return float("nan")
"""


@pytest.fixture
def own(tmp_path):
    """Return a function that gives the config's name of one of `SCORES`."""
    module = f"scores_{tmp_path.name}"
    (tmp_path / f"{module}.py").write_text(SCORES)
    return lambda name: {"score": f"{module}:{name}"}


@pytest.mark.parametrize("hz", [2_000, 9_000, 23_456, 47_000])
def test_a_weak_burst_comes_first_at_any_frequency(tmp_path, hz):
    ranking = ranking_of(tmp_path, add_burst(quiet_samples(hz), 13, hz))
    assert ranking.order[0] == 13
    assert sorted(ranking.order) == list(range(N_CHUNKS))
    assert np.all(np.diff(np.array(ranking.scores)[ranking.order]) <= 0)


def test_a_crash_and_an_onset_count_once_and_a_broken_channel_never(tmp_path):
    samples = quiet_samples()
    samples[:6, 5 * CHUNK_SIZE + 900 :] -= 5
    onset = slice(11 * CHUNK_SIZE + 500, None)
    samples[8:, onset] += np.sin(2 * np.pi * 20_000 * TIME_S[onset])
    add_burst(samples, 3, amplitude=300, channels=0)
    samples[1, 8 * CHUNK_SIZE :] = 0
    samples[2, 16 * CHUNK_SIZE + 5] = np.nan
    ranking = ranking_of(tmp_path, samples)
    assert set(ranking.order[:2]) == {5, 11}
    second, third = (ranking.scores[chunk] for chunk in ranking.order[1:3])
    assert second > 3 * third


@pytest.mark.slow
def test_the_rare_events_of_a_hard_shot_come_first(tmp_path):
    truth, events = draw_rare_shot(500, 20, ("burst", "crash"))
    write_hard_shot(tmp_path / "shot.h5", truth)
    source = {"kind": "kstar_ecei", "path": "shot.h5"}
    ranking = rank_source(load(tmp_path, source=source, triage={"send": 0.25}))
    # The plasma's rise and its end count as changes too.
    assert {chunk for chunk in ranking.order[:5] if 2 < chunk < 17} >= set(events)
    assert ranking.order[5:] == [0]  # It has the window of the offsets.


def test_the_margins_and_the_reference_window_come_along(tmp_path):
    ranking = ranking_of(
        tmp_path,
        add_burst(quiet_samples(), 13),
        {"send": 0.01},
        source={"reference_window_s": [0.05, 0.07]},
        preprocess=[{"kind": "highpass", "cutoff_hz": 5000}],
    )
    assert ranking.order == [12, 14, 13, 2, 3]
    assert len(ranking.withheld) == N_CHUNKS - 5


def test_a_users_function_gets_each_chunk(tmp_path, own):
    samples = quiet_samples()
    assert ranking_of(tmp_path, samples, own("late")).order == list(range(N_CHUNKS))[::-1]
    expected = samples[3].reshape(N_CHUNKS, -1).std(axis=1)
    np.testing.assert_allclose(ranking_of(tmp_path, samples, own("spread")).scores, expected, 1e-4)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("fails", "failed at chunk 5: ZeroDivisionError"),
        ("talks", "not one number"),
        ("knows_nothing", "no chunk a score"),
        ("absent", "absent"),
    ],
)
def test_after_a_failure_all_chunks_go_in_order(tmp_path, own, caplog, name, cause):
    assert ranking_of(tmp_path, quiet_samples(), own(name) | {"send": 0.1}) is None
    assert "all chunks go in their order" in caplog.text
    assert cause in caplog.text


@pytest.mark.parametrize(("name", "expected"), [("late", [2, 7, 6, 1]), ("fails", [0, 1, 2, 6])])
def test_a_live_stream_sends_the_best_of_what_waits(tmp_path, own, name, expected):
    source = array_source(tmp_path, quiet_samples(), CHUNK_SIZE)
    config = load(tmp_path, source=source, triage=own(name))
    with open_source(config) as opened, closing(LiveRanking(config, opened.header)) as ranking:
        chunks = list(read_chunks(opened))
        waiting, sent = ChunkSet(), []
        for arrivals in (0, 1, 2), (6, 7), (), ():
            waiting |= ChunkSet.of(*arrivals)
            sent.append(ranking.pick(waiting, chunks.__getitem__).chunk.index)
            waiting -= ChunkSet.of(sent[-1])
    assert sent == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"triage": {"score": "activty"}}, "activity"),
        ({"triage": {"score": "novelty.npz"}}, "write {model: novelty.npz}"),
        ({"triage": {"send": 15}}, "triage.send"),
        ({"triage": {}, "transport": {"protocol": "plain"}}, "cannot reorder"),
        ({"triage": {}, "senders": {"A": {}, "B": {}}}, "several senders"),
        ({"triage": {"send": 0.5}, "source": FOLLOWED}, "has not ended"),
        ({"relay": {"tolerance": 0.1}}, "put it in transport"),
        ({"transport": {"tolerance": -1}}, "transport.tolerance"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, settings, message):
    with pytest.raises(InputError) as refusal:
        load(tmp_path, **{"source": {"kind": "array", "path": "a.npy"}} | settings)
    assert message in str(refusal.value)
