"""A recorded shot on an MDSplus server gives exactly its samples, or a clear refusal."""

import re

import mdsthin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import delta
from delta.bench.mdsip.trees import Signal
from delta.errors import InputError
from tests.support.mdsplus import (
    SHOT,
    coil_source,
    nodes_of,
    read,
    write_coils,
    write_ecei,
    write_segments,
)
from tests.support.oracle import mixed_noise
from tests.support.records import FS, check_noise_run, load, stored_run

SAMPLES = mixed_noise(3, 4000).astype(np.float32)
TIMES = np.arange(4000) / FS


@pytest.mark.parametrize("segment", [None, 1000, 777, 4000])
@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
def test_nodes_give_their_samples_in_their_own_type(mdsip, tmp_path, segment, dtype):
    samples = (1000 * SAMPLES).astype(dtype)
    write_coils(mdsip, samples, segment, times=1.5 + TIMES, unit="T/s", time_unit="s")
    header, values = read(tmp_path, coil_source(mdsip, samples))
    np.testing.assert_array_equal(values, samples, strict=True)
    assert header.channels.names == ["MC1T01", "MC1T02", "MC1T03"]
    assert (header.timebase.fs, header.timebase.spans[0].start_s) == (FS, 1.5)
    assert header.units == {"samples": "T/s", "time": "s"}


@settings(max_examples=15)
@given(st.lists(st.sets(st.integers(1, 1999), max_size=5), min_size=3, max_size=3), st.data())
def test_each_sample_comes_once_however_the_nodes_are_cut(mdsip, tmp_path, cuts, data):
    shot = mdsip.trees.current_shots.get("KSTAR", SHOT) + 1
    pulse = mdsip.trees.create_pulse("KSTAR", shot)
    for node, row, inner in zip(nodes_of(SAMPLES), SAMPLES, cuts, strict=True):
        if inner:
            write_segments(pulse, row[None], [0, *sorted(2 * i for i in inner), 4000], nodes=[node])
        else:
            pulse.put(node, Signal(row, TIMES))
    first = data.draw(st.integers(0, 3000))
    choice = {"chunk_size": data.draw(st.integers(100, 1500)), "time_s": [first / FS, 1]}
    source = coil_source(mdsip, SAMPLES, channels=["\\MC1T03", "mc1t01"], **choice)
    np.testing.assert_array_equal(read(tmp_path, source, shot)[1], SAMPLES[[2, 0], first:])


def test_another_clients_time_context_and_tree_change_nothing(mdsip, tmp_path):
    write_coils(mdsip, -SAMPLES, 500, shot=7)
    write_coils(mdsip, SAMPLES, 500)
    source = coil_source(mdsip, SAMPLES)
    with mdsthin.Connection(mdsip.address) as other, delta.open_shot(shot=SHOT, **source) as shot:
        other.openTree("KSTAR", 7)
        other.get("SetTimeContext(0.001,0.002)")
        np.testing.assert_array_equal(shot, SAMPLES)


def test_no_public_function_is_called(mdsip, tmp_path):
    """A real `mdsip -m` can crash if two connections call one at the same time."""
    write_coils(mdsip, SAMPLES, 500)
    mdsip.requests = []
    read(tmp_path, coil_source(mdsip, SAMPLES))
    assert len(mdsip.requests) > 5
    assert not re.search(r"(?<![>\w])(Tree|Get|Set)[A-Za-z]+\(", " ".join(mdsip.requests))


def test_a_run_of_nodes_agrees_with_scipy(mdsip, tmp_path):
    write_coils(mdsip, SAMPLES, 1500)
    source = coil_source(mdsip, SAMPLES)
    with stored_run(tmp_path, source, shot=SHOT, stft={"nfft": 64}) as run:
        check_noise_run(run, SAMPLES)


def test_kstars_ecei_gives_what_its_file_gives(mdsip, shot_file, tmp_path):
    names = ["1203", "1204", "1303", "1304"]
    write_ecei(mdsip, shot_file, names, start_s=-0.02)
    common = {"channels": "1203-1304", "offset_window_s": [-0.019, -0.009]}
    server = {"kind": "mdsplus", "server": mdsip.address, "diagnostic": "kstar_ecei"}
    with (
        stored_run(tmp_path, server | common | {"device": "gt"}, "server", shot=22289) as ours,
        stored_run(tmp_path, {"kind": "kstar_ecei", "path": shot_file} | common, "file") as file,
    ):
        assert np.isfinite(ours.channels.R + ours.channels.z).all()
        np.testing.assert_allclose(ours.channels.R, file.channels.R, atol=1e-6)
        np.testing.assert_allclose(ours.channels.z, file.channels.z, atol=1e-6)
        assert np.isfinite(ours["coherence"][1:, :, 1:]).all()
        np.testing.assert_allclose(ours.signal(None), file.signal(None), atol=1e-6)
        np.testing.assert_allclose(ours["coherence"], file["coherence"], atol=1e-4)


def test_ecei_goes_on_without_its_empty_channels_and_says_so(mdsip, shot_file, tmp_path):
    volts = write_ecei(mdsip, shot_file, ["1203", "1304"], start_s=-0.1)
    mdsip.trees.pulses["ECEI"][22289].add("\\ECEI_GT1204:FOO")
    source = {"kind": "mdsplus", "server": mdsip.address, "diagnostic": "kstar_ecei"}
    header, values = read(tmp_path, source | {"device": "GT", "channels": "1203-1304"}, 22289)
    np.testing.assert_array_equal(values, volts)
    assert "2 of 4 channels have no samples" in header.remarks[0]
    assert "\\ECEI_GT1204:FOO is empty" in header.remarks[0]
    assert header.calibration.offset_window_s == (-0.08, -0.02)
    assert header.calibration.offset_v == pytest.approx(np.median(volts[:, 10_000:40_000], axis=1))
    with pytest.raises(
        InputError, match=r"not in the tree, like all the others: check source\.dev"
    ):
        read(tmp_path, source | {"device": "HT"}, 22289)


def test_diiids_ecei_has_its_time_in_ms(mdsip, tmp_path):
    volts = mixed_noise(2, 60_000).astype(np.float32)
    milliseconds = (-50 + np.arange(60_000) / 1e3).astype(np.float32)
    for name, row in zip(["LFS0301", "LFS0401"], volts, strict=True):
        mdsip.trees.points[name, 145419] = Signal(row, milliseconds)
    source = {"kind": "mdsplus", "server": mdsip.address, "diagnostic": "diiid_ecei"}
    source |= {"device": "LFS", "channels": "0301-0501"}
    header, values = read(tmp_path, source, 145419)
    np.testing.assert_array_equal(values, volts)
    assert (header.timebase.fs, header.timebase.spans[0].start_s) == (1e6, -0.05)
    assert header.calibration.offset_v == pytest.approx(np.median(volts[:, 10_000:40_000], axis=1))
    assert "left out: 0501" in header.remarks[0]
    with pytest.raises(InputError, match="is empty, like all the others"):
        read(tmp_path, source, 145420)


@pytest.mark.parametrize("segment", [None, 1000])
@pytest.mark.parametrize(
    ("times", "unit", "given"),
    [
        (4500 + 1e3 * TIMES, "ms", {}),
        (4.5e6 + 1e6 * TIMES, "\u00b5s", {}),
        (4500 + 1e3 * TIMES, "", {"time_unit": "ms"}),
        ((4.5 + TIMES).astype("f4"), "", {}),
        ((4500 + 1e3 * TIMES).astype("f4"), "msec", {"fs": FS}),
    ],
)
def test_times_in_any_unit_and_precision(mdsip, tmp_path, segment, times, unit, given):
    write_coils(mdsip, SAMPLES, segment, times=times, time_unit=unit)
    timebase = read(tmp_path, coil_source(mdsip, SAMPLES, **given))[0].timebase
    assert (timebase.fs, len(timebase.spans)) == (FS, 1)
    assert timebase.spans[0].start_s == pytest.approx(4.5, abs=1e-6)


def test_a_pause_between_segments_ends_a_chunk(mdsip, tmp_path):
    write_coils(mdsip, SAMPLES, 500, times=TIMES + (np.arange(4000) >= 1500))
    header, values = read(tmp_path, coil_source(mdsip, SAMPLES))
    np.testing.assert_array_equal(values, SAMPLES)
    chunks = [(span.n_samples, round(span.start_s, 9)) for span in header.timebase.chunks()]
    assert chunks == [(1000, 0), (500, 0.01), (1000, 1.015), (1000, 1.025), (500, 1.035)]


def test_the_shot_ends_with_its_shortest_node_and_says_so(mdsip, tmp_path):
    write_coils(mdsip, SAMPLES).put("\\MC1T02", Signal(SAMPLES[1, :2500], TIMES[:2500]))
    header, values = read(tmp_path, coil_source(mdsip, SAMPLES))
    np.testing.assert_array_equal(values, SAMPLES[:, :2500])
    assert "channel MC1T02 has 2500 samples and others 4000" in header.remarks[0]


@pytest.mark.parametrize(
    ("record", "change", "message"),
    [
        (None, {"tree": "NOSUCH"}, "there is no tree NOSUCH: check source.tree"),
        (None, {"nodes": ["\\MC1T99"]}, r"\\MC1T99 is not in the tree: check source.nodes"),
        (None, {"nodes": ["\\EMPTY"]}, r"\\EMPTY is empty: check source.nodes"),
        (None, {"fs": 2e5}, "runs at 100000 Hz, not 200000"),
        (None, {"fs": 1e8}, "probably in ms, so set source.time_unit"),
        (None, {"follow": True}, "not stored in segments, so it cannot be followed"),
        (Signal(SAMPLES[0], TIMES + 1e-3), {}, "must share their times"),
        (Signal(SAMPLES[0], 2 * TIMES), {}, "must share their times"),
        (Signal(SAMPLES[0], TIMES**2), {}, "not evenly spaced"),
        (Signal(SAMPLES[0], 4500 + 1e3 * TIMES), {}, "no unit.*set source.time_unit to ms"),
        (Signal(SAMPLES[0], TIMES, time_unit="furlong"), {}, "'furlong', which is not a known"),
        (Signal(SAMPLES[0] * 1j, TIMES), {}, "not of integers or real numbers"),
        (Signal(SAMPLES[0, :0], TIMES), {}, "MC1T01 is empty"),
        (Signal(SAMPLES, TIMES), {}, "has 2 dimensions"),
        (SAMPLES[0], {}, "only counts the samples: set source.fs"),
        ("some text", {}, "MC1T01.*leave it out"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(mdsip, tmp_path, record, change, message):
    pulse = write_coils(mdsip, SAMPLES)
    pulse.add("\\EMPTY")
    if record is not None:
        pulse.put("\\MC1T01", record)
    with pytest.raises(InputError, match=f"{mdsip.address}: .*{message}"):
        read(tmp_path, coil_source(mdsip, SAMPLES, **change))


@pytest.mark.parametrize(
    ("shot", "message"),
    [(7, "the tree KSTAR has no shot 7"), (0, "not a recorded shot"), (None, "no shot is given")],
)
def test_a_shot_that_is_not_there(mdsip, tmp_path, shot, message):
    write_coils(mdsip, SAMPLES)
    with pytest.raises(InputError, match=message):
        read(tmp_path, coil_source(mdsip, SAMPLES), shot)


def test_a_node_that_is_written_again_is_not_mixed_in(mdsip):
    pulse = write_coils(mdsip, SAMPLES)
    with delta.open_shot(shot=SHOT, **coil_source(mdsip, SAMPLES)) as shot:
        pulse.put("\\MC1T02", Signal(-SAMPLES[1], TIMES))
        np.testing.assert_array_equal(shot[0], SAMPLES[0])
        with pytest.raises(InputError, match="MC1T02 has been written since it was opened"):
            shot[1].load()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(
            ({"nodes": [name]}, "not a node's name.*Expressions are not evaluated")
            for name in ["\\A+1", "abort()", "\\A;\\B", "_x", "$SHOT", "\\A\n", "\\A B", "", "1"]
        ),
        ({"nodes": ["\\A", "\\a"]}, "twice"),
        ({"nodes": []}, "nodes is missing"),
        ({"tree": 'K")'}, "not a tree's name"),
        ({"tree": None}, "tree is missing"),
        ({"server": "-oProxyCommand=x"}, "not an address"),
        ({"server": "host:99999"}, "not an address"),
        ({"server": None}, "server is missing"),
        ({"diagnostic": "kstar_ecei"}, "nodes conflicts with diagnostic"),
        ({"diagnostic": "kstar_ecei", "nodes": [], "device": "G+"}, "give KSTAR's"),
        ({"diagnostic": "diiid_ecei", "nodes": []}, "LFS or HFS"),
        ({"offset_window_s": [0, 1]}, "does not apply to a list of nodes"),
        ({"kind": "mdplus"}, "did you mean 'mdsplus'"),
        ({"path": "a.h5"}, "path does not apply"),
        ({"kind": "array", "path": "a.h5"}, "server does not apply"),
    ],
)
def test_a_config_is_refused_before_any_server_is_asked(mdsip, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, shot=SHOT, source=coil_source(mdsip, SAMPLES) | change)


def test_a_name_without_a_tag_is_a_path_even_if_a_function_has_it(mdsip, tmp_path):
    mdsip.trees.create_pulse("KSTAR", SHOT).put("\\TOP:ABORT", Signal(SAMPLES[0], TIMES))
    header, values = read(tmp_path, coil_source(mdsip, SAMPLES, nodes=["abort"]))
    np.testing.assert_array_equal(values, SAMPLES[:1])
    assert header.channels.names == ["abort"]
