"""The five lines for the control room, written from given modes and events."""

import numpy as np
import pytest
from msgspec.structs import replace

from delta.physics.events.event_list import Event, EventList
from delta.physics.modes import Mode, ModeList, Track
from delta.results.briefing import brief
from delta.results.run import snapshot_of
from delta.storage.ledger import Entry
from tests.support.planted import CHUNK, SETTINGS, planted_samples
from tests.support.records import array_source, stored_run


def snapshot_with(folder, samples, **positions):
    source = array_source(folder, samples, CHUNK, names=list("abcd"), **positions)
    return snapshot_of(stored_run(folder, source, shot=7, **SETTINGS))


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    positions = {"R": [2.0, 2.1, 2.2, 2.3], "z": np.zeros(4)}
    return snapshot_with(tmp_path_factory.mktemp("placed"), planted_samples(), **positions)


def mode(start, end, *hz, label="mode"):
    hz = hz * 2 if len(hz) == 1 else hz
    track = Track([start, end], list(hz), [0, 0], [1, 1])
    locked_at = end if hz[-1] == 0 else None
    frequency = sum(hz) / 2 if hz[-1] else hz[0]
    return Mode(
        *(label, frequency, min(hz), max(hz), start, end, locked_at, 1, 10, 4, "b", "b"), track
    )


def event(time, kind, inversion_R=None):
    return Event(time, 0, kind, 0.1, inversion_R, "d", 2.3, 0)


def lines(snapshot, modes=(), events=(), health=None):
    events = sorted(events, key=lambda event: event.time)
    found = ModeList(list(modes), "1", "samples"), EventList(events, "1", "samples")
    return brief(snapshot, health or snapshot.read_health(), *found)


def test_an_eventful_shot(snapshot):
    elms = [0.02, 0.031, 0.07]
    modes = [
        mode(0.05, 0.053, 149e3, 90.4e3),
        *(mode(time - 1e-3, time, hz) for time, hz in zip(elms, (24e3, 25.1e3, 26e3), strict=True)),
        mode(0.04, 0.11, 8020, 0),
        mode(0.04, 0.1, 16e3, label="harmonic"),
    ]
    events = [event(time, "elm") for time in elms]
    events += [event(0.01 + 0.025 * i, "sawtooth", 2.074) for i in range(4)]
    assert lines(snapshot, modes, [*events, event(0.1, "crash")]) == [
        "Shot 7 has 4 channels from 0 to 0.12 s.",
        "There was a mode at 8 kHz from 0.04 s, near R = 2.10 m, which slowed and locked at 0.11 s."
        " Also a mode that swept from 150 to 90 kHz for 3 ms at 0.05 s, near R = 2.10 m.",
        "There were 4 sawteeth from 0.01 to 0.085 s, about every 25 ms, with the inversion at "
        "R = 2.07 m.",
        "There were 3 ELMs from 0.02 to 0.07 s, deepest near R = 2.30 m, each after a precursor at "
        "25 kHz. There was one crash of no known kind at 0.1 s, deepest near R = 2.30 m.",
        "No channel was found faulty.",
    ]


def test_pickup_leaves_a_shot_quiet(snapshot):
    assert lines(snapshot, [mode(0, 0.12, 47e3, label="pickup")])[1:4] == [
        "No mode was found.",
        "No sawtooth was found.",
        "No ELM or other crash was found.",
    ]


def test_bursts_are_grouped_and_a_long_mode_is_no_precursor(snapshot):
    bursts = [mode(time, time + 2e-3, 60e3) for time in (0.01, 0.03, 0.05)]
    others = [mode(0, 0.12, hz) for hz in (30e3, 35e3, 40e3)]
    text = lines(snapshot, [mode(0.01, 0.08, 5e3), *bursts, *others], [event(0.08, "elm")])
    assert "Also 3 bursts at 60 kHz from 0.01 to 0.052 s" in text[1]
    assert text[1].endswith("2 weaker modes.")
    assert "precursor" not in text[3]


def test_an_incomplete_run_says_so_first(snapshot):
    health = snapshot.read_health()
    ledger = [*health.ledger[:4], Entry(4, "missing"), Entry(5, "missing")]
    text = lines(snapshot, health=health._replace(status="incomplete", ledger=ledger))
    assert text[0].startswith("Shot 7 is incomplete: ")
    assert text[0].endswith("nothing is known from 0.08 to 0.12 s.")
    assert text[1] == "No mode was found in what is stored."


def test_a_remark_on_the_file_and_a_failed_search_are_not_hidden(snapshot):
    record = snapshot.record
    record = replace(record, header=replace(record.header, remarks=["a row is missing"]))
    remarked = type(snapshot)(snapshot.store, "run", record, snapshot.entries)
    text = brief(remarked, snapshot.read_health(), "a file is gone", "a file is gone")
    assert "the file is not the whole shot" in text[0]
    assert text[1] == "Modes could not be looked for: a file is gone."
    assert not any("was found" in line for line in text[1:4])


def test_a_source_without_positions_and_with_bad_channels(tmp_path):
    samples = planted_samples()
    samples[0] = 3
    samples[2, 2 * CHUNK + 5] = np.nan
    text = lines(snapshot_with(tmp_path, samples))
    assert "no positions" in text[2]
    assert text[4] == (
        "Do not trust channel a (constant); channel c (not finite from 0.04 to 0.06 s)."
    )


def test_what_limited_the_search_for_modes_is_said(tmp_path):
    source = array_source(tmp_path, planted_samples(), CHUNK, names=list("abcd"))
    filters = [{"kind": "highpass", "cutoff_hz": 20e3}]
    snapshot = snapshot_of(stored_run(tmp_path, source, preprocess=filters, **SETTINGS))
    found = ModeList([mode(0.04, 0.1, 30e3)], "1", "summary"), EventList([], "1", "summary")
    line = brief(snapshot, snapshot.read_health(), *found)[1]
    assert "Only what passed the run's filters was searched." in line
    assert "Without the samples" in line
