"""Each form of a KSTAR file gives what the clean one does, or is refused with the cause."""

from itertools import pairwise
from typing import NamedTuple

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import delta
from delta.errors import InputError
from delta.sources import open_source
from delta.sources.kstar.grid import as_ranges, channel_name
from delta.sources.kstar.timing import planned_spans, recording_spans
from tests.support.ecei_files import (
    COUNTS,
    FS,
    NAMES,
    TIME,
    VOLTS,
    write_ecei_file,
    write_exported_ecei_file,
)
from tests.support.records import load


class Read(NamedTuple):
    volts: np.ndarray
    time: np.ndarray
    offset_v: np.ndarray
    places: np.ndarray
    header: object


def read(path, shot=None, **settings):
    source = {"kind": "kstar_ecei", "path": path, "chunk_size": 1000} | settings
    with open_source(load(path.parent, shot=shot, source=source, stft={"nfft": 64})) as opened:
        header, chunks = opened.header_with_identity(), list(opened.header.timebase.chunks())
        counts = np.hstack([opened.read(span) for span in chunks])
    time = [span.start_s + np.arange(span.n_samples) / header.timebase.fs for span in chunks]
    return Read(
        counts.astype(float) * header.calibration.volts_per_count,
        np.concatenate(time),
        np.array(header.calibration.offset_v, float),
        np.array([(channel.R, channel.z) for channel in header.channels.streamed], float),
        header,
    )


def check_clean(found, places, offset_from=slice(50, 550)):
    np.testing.assert_allclose(found.volts, VOLTS, rtol=1e-12)
    np.testing.assert_allclose(found.time, TIME, atol=1e-9)
    np.testing.assert_allclose(found.offset_v, np.median(VOLTS[:, offset_from], axis=1))
    np.testing.assert_allclose(found.places, places)
    assert found.header.channels.names == NAMES


@pytest.fixture
def places(tmp_path):
    found = read(write_ecei_file(tmp_path / "clean.h5")).places
    assert np.isfinite(found).all()
    return found


@pytest.fixture
def path(tmp_path):
    return tmp_path / "renamed.dat"


@pytest.mark.parametrize("dtype", [">i2", "<u2", ">i4", "<i8", ">u8", ">f4", "<f8", np.longdouble])
def test_any_numeric_type(path, places, dtype):
    check_clean(read(write_ecei_file(path, dtype=dtype)), places)


@pytest.mark.parametrize(
    "changes",
    [
        {"Mode": np.bytes_(b"X   ")},
        {"Mode": np.array([b"x\0"])},
        {"Mode": np.array(["X-mode"], h5py.string_dtype())},
        {"Mode": None},
        {"Mode": h5py.Empty("S1")},
        {"SampleRate": 50},
        {"SampleRate": np.bytes_(b"50.0")},
        {"SampleRate": np.array([[50, 0]], ">i4")},
        {"TriggerTime": np.array([-0.1, 9.9], "f4")},
        {"TriggerTime": "[-0.1, 9.9]"},
        {"TriggerTime": np.array([b"-0.1", b"9.9"])},
        {"TriggerTime": [-0.1, 61.1, 60]},
        {"TriggerTime": -0.1},
        {"TFcurrent": np.array([18], "f4"), "LoFreq": "94", "LensZoom": np.uint8(200)},
        {"TFcurrent": -18},
        {"SampleRate": [50, np.nan], "LoFreq": None, "lofreq": 94},
        {"ShotNum": np.array([b"022289"])},
        {"Comment": np.array([(1, 2.0)], "i4,f8"), "Noise": np.nan, "Name": np.bytes_(b"\xb1\xe8")},
    ],
    ids=str,
)
def test_attributes_as_bytes_text_scalars_or_arrays(path, places, changes, caplog):
    check_clean(read(write_ecei_file(path, **changes)), places)
    assert not caplog.text


def test_o_mode_sees_half_the_radius(path, places):
    np.testing.assert_allclose(
        read(write_ecei_file(path, Mode=b"O ")).places[:, 0], places[:, 0] / 2
    )


@pytest.mark.parametrize(
    ("changes", "knows_R", "phrase"),
    [
        ({"LensFocus": None}, True, "a usable LensFocus"),
        ({"LensZoom": "n/a"}, True, "a usable LensZoom"),
        ({"ShotNum": None}, True, "a shot number"),
        ({"ShotNum": 100}, True, "the optics of GT in shot 100"),
        ({"TFcurrent": 0}, False, "a usable TFcurrent"),
        ({"LoFreq": np.nan}, False, "a usable LoFreq"),
        ({"TFcurrent": 18_000}, False, "a usable TFcurrent"),
        ({"LoFreq": "94,5"}, False, "a usable LoFreq"),
        ({"Mode": "?"}, False, "a usable Mode"),
    ],
)
def test_missing_optics_cost_the_positions_only(path, places, caplog, changes, knows_R, phrase):
    check_clean(read(write_ecei_file(path, **changes)), places * [1 if knows_R else np.nan, np.nan])
    assert f"positions are not known without {phrase}" in caplog.text


def test_the_config_supplies_lacking_attributes_only(path, places, caplog):
    write_ecei_file(path, LoFreq=0, SampleRate=5e5, ShotNum=None)
    given = {"lofreq": "94", "SampleRate": 50, "TFcurrent": 20}
    check_clean(read(path, shot=22289, attributes=given), places)
    assert "has TFcurrent 18.0, which stands, and the config 20" in caplog.text
    with pytest.raises(InputError, match="did you mean 'LoFreq'"):
        read(path, attributes={"LoFrek": 94})


def test_a_shot_number_that_disagrees_is_reported(tmp_path, places, caplog):
    check_clean(read(write_ecei_file(tmp_path / "a.h5"), shot=100), places)
    assert "a.h5 says that it is shot 22289, not 100" in caplog.text
    read(write_exported_ecei_file(tmp_path / "ECEI.036000.GT.h5"), shot=36001)
    assert "says that it is shot 36000, not 36001" in caplog.text
    assert read(write_ecei_file(tmp_path / "ECEI.022290.GT.h5")).header.shot == 22289
    assert "says inside that it is shot 22289" in caplog.text


@pytest.mark.parametrize("device", ["L", "H", "G", "GT", "GR", "HT"])
def test_the_device_comes_from_the_channels(tmp_path, device):
    path = write_ecei_file(
        tmp_path / "ECEI.1.XX.h5", device, ShotNum=15_000 if len(device) == 1 else 22289
    )
    found = read(path, channels=f"{device}1203-ECEI_{device}1304")
    check_clean(found, found.places)
    assert np.isfinite(found.places).all()
    assert found.header.attributes["device"] == device


@pytest.mark.parametrize("linked", ["", "/Voltage"])
def test_links_are_followed_beside_the_master(tmp_path, path, places, linked):
    siblings = [tmp_path / f"ECEI.022289.acq132_12{n}.h5" for n in (5, 6)]
    with h5py.File(write_ecei_file(path), "r+") as master:
        for name, sibling in zip(NAMES, [0, 1, 1, 1], strict=True):
            del master[key := f"/ECEI/ECEI_GT{name}{linked}"]
            master[key] = h5py.ExternalLink(f"/expdata/gone/{siblings[sibling].name}", key)
    with pytest.raises(InputError, match=r"125\.h5, with 1203; .*126\.h5, with 1204-1304, 1303\)"):
        read(path)
    write_ecei_file(siblings[1])
    assert read(path, channels="1303-1304").header.channels.names == NAMES[2:]
    siblings[0].write_bytes(b"")
    with pytest.raises(InputError, match=r"linked file .*125\.h5 cannot be read"):
        read(path)
    write_ecei_file(siblings[0])
    check_clean(read(path), places)


def test_a_short_channel_ends_the_shot_and_moves_no_offset(path, caplog):
    counts = [*COUNTS[:3, ::-1], COUNTS[3, ::-1][:2500]]  # the plasma first, and none at the end
    found = read(write_ecei_file(path, counts=counts, TriggerTime=[0, 0.16]))
    np.testing.assert_allclose(found.volts, VOLTS[:, ::-1][:, :2500])
    np.testing.assert_allclose(found.offset_v, [*np.median(VOLTS[:3, :500], axis=1), np.nan])
    assert "channel 1304 has 2500 samples and others 8000" in caplog.text


def test_a_long_channel_moves_no_offset(path, caplog):
    counts = [*COUNTS[:3, ::-1], np.tile(COUNTS[3, ::-1], 2)]
    found = read(write_ecei_file(path, counts=counts, TriggerTime=[0, 0.16]))
    np.testing.assert_allclose(found.offset_v, np.median(VOLTS[:, :500], axis=1))
    assert "channel 1304 has more samples" in caplog.text


@pytest.mark.parametrize(
    ("trigger", "phrase"), [([-0.1, -0.02], "check the rate"), ([0, 10], "may have plasma")]
)
def test_a_length_that_contradicts_the_trigger_time_is_reported(path, caplog, trigger, phrase):
    read(write_ecei_file(path, TriggerTime=trigger))
    assert phrase in caplog.text


def test_a_pulsed_recording(path):
    found = read(write_ecei_file(path, TriggerTime=[-0.1, 0.05, 0.02, 1, 0.03, 2]))
    starts = [(-0.1, 2500), (0, 1000), (1, 1500), (1.06, 1500), (1.12, 1500)]
    time = np.concatenate([start + np.arange(n) / FS for start, n in starts])
    np.testing.assert_allclose(found.time, time, atol=1e-9)
    np.testing.assert_allclose(found.volts, VOLTS)
    np.testing.assert_allclose(delta.open_shot(path).time, time, atol=1e-9)


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"TriggerTime": [9.9, -0.1]}, "ends before it starts"),
        ({"TriggerTime": [0, 1, 2, 3]}, "is neither"),
        ({"TriggerTime": [0, 0.01, 0.05]}, "accounts for 1500 of the 8000"),
        ({"TriggerTime": [0, 0.1, 0.1, 0.05, 1, 1]}, "overlap or go back"),
        ({"TriggerTime": None}, "no usable attribute TriggerTime: give it in source.attributes"),
        ({"SampleRate": 5e5}, "gives 5e.08 Hz.*in kHz"),
        ({"dtype": "c8"}, "of type complex64"),
        ({"dtype": "S4"}, "store integers or real numbers"),
        ({"counts": [*COUNTS[:3], []]}, "channel 1304 has no record"),
        ({"names": ["1203", "1204", "2501", "1304"]}, "2501 lies outside"),
        ({"names": []} | {"counts": []}, "no ECEI channel"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_has_no_single_reading_is_refused(path, changes, phrase):
    with pytest.raises(InputError, match=phrase):
        read(write_ecei_file(path, **changes))


@pytest.mark.parametrize(
    ("time", "changes"),
    [
        (TIME, {}),
        (TIME.astype("f4"), {}),
        (TIME.astype(">f4"), {"SampleRate": np.array([50_000])}),
        (TIME, {"SampleRate": None, "TriggerTime": None}),
        (TIME, {"SampleRate": 500e3}),
    ],
)
def test_the_later_layout(tmp_path, places, time, changes, caplog):
    found = read(write_exported_ecei_file(tmp_path / "ECEI.036000.GT.h5", time, places, **changes))
    check_clean(found, places, offset_from=slice(1000, 4000))
    assert found.header.shot == 36000
    assert ("which stands" in caplog.text) == (changes == {"SampleRate": 500e3})


def test_the_later_layout_with_pauses_or_a_broken_clock(path, places):
    paused = TIME + 7 * (np.arange(len(TIME)) >= 5500)
    np.testing.assert_allclose(
        read(write_exported_ecei_file(path, paused.astype("f4"), places)).time, paused, atol=1e-6
    )
    with pytest.raises(InputError, match="TIME is not evenly spaced"):
        read(write_exported_ecei_file(path, TIME + (TIME + 0.1) ** 2, places))
    with pytest.raises(InputError, match=r"offset_window_s \[-0.08, -0.02\] holds no samples"):
        read(write_exported_ecei_file(path, TIME + 1, places))


def test_a_compressed_channel_that_is_one_piece(path, places):
    with h5py.File(
        write_exported_ecei_file(path, np.arange(400_000) / FS - 0.1, places), "r+"
    ) as file:
        for name in NAMES:
            del file[f"ECEI_GT{name}"]
            file.create_dataset(
                f"ECEI_GT{name}", data=np.arange(400_000), chunks=400_000, compression=1
            )
    np.testing.assert_allclose(read(path, chunk_size=50_000).volts[3], np.arange(400_000) * 1e-6)


@pytest.mark.parametrize(
    "given",
    [
        {"GT1204": ["1.9", -0.01], "0101": [1, 1]},
        "# ch\tz (m)\tR (m)\n1204\t-0.01\t1.9",
        "note,name,R,z,\nnew,1204,1.9,-0.01,\n,,,\n",
        "1204 1.9 -0.01  # from the equilibrium\n\n0101\t1\t1\n",
        '\ufeffchannel,z (m),R (m)\r\n"ECEI_GT1204",-0.01,1.9\r\n',
    ],
)
def test_corrected_positions(path, places, given):
    if isinstance(given, str):
        (path.parent / "places.csv").write_text(given)
        given = "places.csv"
    places[1] = 1.9, -0.01
    check_clean(read(write_ecei_file(path), positions=given), places)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("1204 1900 -10", "in metres"),
        ("1204 1.9", "line 1"),
        ("channel, R (cm), z (cm)\n1204, 9, -1", "in metres"),
        ("channel,R,z", "lists no channel"),
        ("1209 1.9 0", "neither a channel"),
        ("1204 1.9 0\nGT1204 2 0", "listed twice"),
    ],
)
def test_wrong_positions(path, text, phrase):
    (path.parent / "places.csv").write_text(text)
    with pytest.raises(InputError, match=phrase):
        read(write_ecei_file(path), positions="places.csv")


@pytest.mark.parametrize("write", [write_ecei_file, write_exported_ecei_file])
def test_open_shot_reads_any_selection_in_volts(tmp_path, places, write):
    extra = {"places": places} if write is write_exported_ecei_file else {}
    with delta.open_shot(write(tmp_path / "ECEI.022289.GT.h5", **extra)) as shot:
        assert (shot.dims, shot.units, shot.shot, shot.fs) == (("channel", "time"), "V", 22289, FS)
        np.testing.assert_allclose(np.c_[shot.R, shot.z], places)
        np.testing.assert_allclose(shot.time, TIME, atol=1e-12)
        for key in [
            (2, 7),
            (slice(None), slice(5, 900, 7)),
            (slice(None, None, -1), slice(50, 3, -2)),
            (1, [7000, 3, 3, -1]),
            ([3, 0], -5),
            (0, slice(0, 0)),
        ]:
            np.testing.assert_allclose(shot[key], VOLTS[key])
        np.testing.assert_allclose(
            shot.sel(channel="1303", time=slice(-1e-6, None)), VOLTS[2, 5000:]
        )
        np.testing.assert_allclose(
            shot.sortby("z", ascending=False)[2:].sortby("channel"), VOLTS[:2]
        )
        (copy := shot.copy())[0] = 0
        np.testing.assert_allclose([copy[0], shot[0]], [0 * VOLTS[0], VOLTS[0]])
    with pytest.raises(InputError, match="has been closed"):
        shot[0].load()


def test_open_shot_reads_nothing_until_it_is_asked(path):
    with h5py.File(write_ecei_file(path), "r+") as file:
        del file[key := "ECEI/ECEI_GT1203/Voltage"]
        file.create_dataset(key, 8000, "i2", external=[(path.parent / "gone", 0, 16_000)])
    with delta.open_shot(path, channels="1203-1204", positions={"1204": (2, 0)}) as shot:
        np.testing.assert_allclose(shot[1], VOLTS[1])
        assert shot.R[1] == 2
        with pytest.raises(InputError, match="cannot be read"):
            shot[0].load()


@given(st.sets(st.tuples(st.integers(0, 23), st.integers(0, 7)), min_size=1))
def test_channels_that_are_named_in_a_message_can_be_pasted(shot_file, chosen):
    names = sorted(channel_name(*place) for place in chosen)
    with delta.open_shot(shot_file, channels=as_ranges(names)) as shot:
        assert sorted(shot.channel.values) == names


TIMES = st.one_of(
    st.floats(allow_nan=False, allow_infinity=False), st.floats(-2, 30), st.integers(-1, 9)
)


@given(st.lists(TIMES, min_size=1, max_size=9), st.floats(1, 1e7), st.integers(1, 10**7))
def test_any_trigger_time_gives_a_rising_time_base_or_a_refusal(trigger, fs, n_samples):
    try:
        assert planned_spans(trigger, fs)
        spans = recording_spans(trigger, fs, n_samples)
    except InputError as error:
        assert "TriggerTime" in str(error)  # noqa: PT017
        return
    assert [span.first_sample for span in spans] == [
        0,
        *np.cumsum([s.n_samples for s in spans])[:-1],
    ]
    assert sum(span.n_samples for span in spans) == n_samples
    assert all(a.end_s(fs) <= b.start_s + 1 / fs for a, b in pairwise(spans))
