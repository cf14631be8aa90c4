"""The scoring of hard shots: only a right answer may count as found. No detector runs here."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from delta.bench.validation.channels import judge_channels
from delta.bench.validation.estimates import Deviations
from delta.bench.validation.events import Event, judge_events
from delta.bench.validation.modes import ListedMode, judge_modes
from delta.bench.validation.parts import ShotScore, tabulate
from delta.bench.validation.verdicts import Verdict
from delta.sources.kstar.hard_shots.truth import Crash, Fault, HardShot, Mode, Pickup

NAN = float("nan")
LOCKS = Mode("tearing", (0.1, 0.2, 0.3), (8e3, 8e3, 0.0), rise_s=0.005)
LISTED_LOCKS = ListedMode("mode", 0.1, 0.3, 0, 8e3, 0.302, [0.1, 0.2, 0.25], [8.1e3, 7.9e3, 4.1e3])
CHIRP = Mode("chirp", (0.05, 0.053), (150e3, 90e3))
LISTED_CHIRP = ListedMode("mode", 0.05, 0.053, 92e3, 148e3, NAN, [0.0505, 0.0525], [140e3, 100e3])
LISTED_PICKUP = ListedMode("pickup", -0.02, 0.38, 47e3, 47e3, NAN, [0.1], [47e3])


def outcomes(verdicts):
    return Counter(verdict.outcome for verdict in verdicts)


def test_rightly_listed_modes_are_found_with_their_errors():
    truth = HardShot(20, modes=(LOCKS, CHIRP), pickup=(Pickup(47e3), Pickup(60)))
    verdicts = list(judge_modes(truth, [LISTED_PICKUP, LISTED_CHIRP, LISTED_LOCKS]))
    assert [(each.outcome, each.kind) for each in verdicts] == [
        ("found", "tearing"),
        ("found", "chirp"),
        ("found", "pickup"),
    ]
    assert verdicts[0].errors == pytest.approx(
        {"tearing frequency, Hz": 100, "locking time, ms": 2}
    )


@pytest.mark.parametrize(
    ("planted", "listed"),
    [
        (LOCKS, replace(LISTED_LOCKS, kind="pickup")),
        (LOCKS, replace(LISTED_LOCKS, kind="harmonic")),
        (LOCKS, replace(LISTED_LOCKS, start_s=0.13)),
        (LOCKS, replace(LISTED_LOCKS, start_s=0.07)),
        (LOCKS, replace(LISTED_LOCKS, end_s=0.27)),
        (LOCKS, replace(LISTED_LOCKS, lowest_hz=2e3)),
        (LOCKS, replace(LISTED_LOCKS, highest_hz=16e3)),
        (LOCKS, replace(LISTED_LOCKS, locked_at=NAN)),
        (LOCKS, replace(LISTED_LOCKS, locked_at=0.288)),
        (CHIRP, replace(LISTED_CHIRP, locked_at=0.053)),
        (CHIRP, replace(LISTED_CHIRP, end_s=0.054)),
        (CHIRP, replace(LISTED_CHIRP, lowest_hz=105e3)),
        (CHIRP, replace(LISTED_CHIRP, track_s=[0.051, 0.052], track_hz=[110e3, 130e3])),
    ],
)
def test_a_badly_described_mode_is_a_miss_and_a_false_alarm(planted, listed):
    verdicts = judge_modes(HardShot(20, modes=(planted,)), [listed])
    assert outcomes(verdicts) == {"missed": 1, "wrong": 1}


def test_modes_are_paired_one_to_one():
    truth = HardShot(20, modes=(CHIRP,))
    assert outcomes(judge_modes(truth, [LISTED_CHIRP] * 2)) == {"found": 1, "wrong": 1}
    twins = HardShot(20, modes=(CHIRP, CHIRP))
    assert outcomes(judge_modes(twins, [LISTED_CHIRP])) == {"found": 1, "missed": 1}
    assert outcomes(judge_modes(truth, [])) == {"missed": 1}
    assert outcomes(judge_modes(HardShot(20), [LISTED_CHIRP])) == {"spurious": 1}
    no_track = replace(LISTED_CHIRP, track_s=[], track_hz=[])
    assert outcomes(judge_modes(truth, [no_track])) == {"missed": 1, "spurious": 1}


def test_a_harmonic_needs_its_label():
    truth = HardShot(20, modes=(replace(LOCKS, harmonics=(0.2,)),))
    second = ListedMode("harmonic", 0.1, 0.29, 1e3, 16e3, NAN, [0.15, 0.25], [16e3, 8e3])
    assert outcomes(judge_modes(truth, [LISTED_LOCKS, second])) == {"found": 2}
    verdicts = judge_modes(truth, [LISTED_LOCKS, replace(second, kind="mode")])
    assert outcomes(verdicts) == {"found": 1, "missed": 1, "wrong": 1}


def test_the_mains_may_be_listed_as_pickup_but_not_as_a_mode():
    truth = HardShot(20, pickup=(Pickup(60),))
    mains = replace(LISTED_PICKUP, lowest_hz=60, highest_hz=60, track_hz=[60])
    assert not outcomes(judge_modes(truth, [mains]))
    assert outcomes(judge_modes(truth, [replace(mains, kind="mode")])) == {"spurious": 1}
    assert outcomes(judge_modes(HardShot(20), [mains])) == {"spurious": 1}


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ([("sawtooth", 0.10009, 2.11)], {"found": 1}),
        ([("sawtooth", 0.10011, 2.1)], {"missed": 1, "wrong": 1}),
        ([("sawtooth", 0.09989, 2.1)], {"missed": 1, "wrong": 1}),
        ([("sawtooth", 0.1, NAN)], {"missed": 1, "wrong": 1}),
        ([("crash", 0.1, 2.1)], {"missed": 1, "wrong": 1}),
        ([("sawtooth", 0.1, 2.1)] * 2, {"found": 1, "wrong": 1}),
        ([("elm", 0.2, NAN)], {"missed": 1, "spurious": 1}),
    ],
)
def test_an_event_needs_its_kind_and_its_time(listed, expected):
    truth = HardShot(20, crashes=(Crash("sawtooth", 0.1, r=0.3),))
    events = [Event(kind, time_s, 0.1, R) for kind, time_s, R in listed]
    verdicts = list(judge_events(truth, events))
    assert outcomes(verdicts) == expected
    if expected == {"found": 1}:
        errors = {"crash time, us": 90, "inversion radius, mm": 10}
        assert verdicts[0].errors == pytest.approx(errors)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({6: {"1503": ["dies"]}, 7: {"1503": ["low signal"]}}, {"found": 1}),
        ({6: {"1503": ["dies"]}, 0: {"0101": ["low signal"]}}, {"found": 1}),
        ({7: {"1503": ["dies"]}}, {"missed": 1}),
        ({6: {"1503": ["low signal"]}}, {"missed": 1}),
        ({5: {"1503": ["dies"]}}, {"missed": 1, "wrong": 1}),
        ({6: {"1503": ["dies", "polarity"]}}, {"found": 1, "wrong": 1}),
        ({6: {"1503": ["dies"], "0101": ["low signal"]}}, {"found": 1, "spurious": 1}),
        ({6: {"1503": ["dies"]}, 1: {"0101": ["dies"]}}, {"found": 1, "spurious": 1}),
    ],
)
def test_a_fault_needs_its_reason_in_the_right_chunk(flags, expected):
    truth = HardShot(20, faults=(Fault("dies", "1503", 0.11),))
    ledger = [SimpleNamespace(chunk=chunk, bad_channels=bad) for chunk, bad in flags.items()]
    assert outcomes(judge_channels(truth, ledger)) == expected


def test_the_tables_count_misses_false_alarms_and_unanswered_estimates():
    difference = [0.5, -3.0, -10.0, NAN, 0.1, 0.0]
    error = [1.0, 2.0, 2.0, NAN, NAN, 1.0]
    deviations = Deviations.of("velocity", difference, error, np.arange(6) < 5)
    modes = [Verdict(each, "chirp", "") for each in ("found", "found", "found", "missed", "wrong")]
    scores = [
        ShotScore(HardShot(20, modes=(CHIRP,)), {"modes": modes, "events": []}, [deviations]),
        ShotScore(HardShot(20), {"modes": [], "events": [Verdict("spurious", "elm", "")]}, []),
        ShotScore(HardShot(20), {"modes": [], "events": []}, []),
    ]
    tables = {table.key: [tuple(row.values()) for row in table.rows] for table in tabulate(scores)}
    assert len(tables["mistakes"]) == 3
    assert tables["found"] == [("chirp", 4, 3, 75), ("all modes", 4, 3, 75)]
    assert ("events of quiet shots", 2, 1, 0, 0.5) in tables["false_alarms"]
    assert ("modes of busy shots", 1, 0, 1, 1) in tables["false_alarms"]
    assert tables["error_bars"] == [("velocity", 5, 20, 25, 50, 50)]
