"""What a file states is honoured, and what has two readings is refused with the key to set."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delta.errors import InputError
from delta.sources.conventions.time_axis import fit_rate_and_start
from tests.support.records import read_array

FS = 1e6
SAMPLES = np.random.default_rng(0).integers(-999, 999, (3, 2000)).astype("i2")
TIME = 2 + np.arange(2000) / FS


@pytest.fixture
def read(tmp_path):
    """Write arrays to HDF5, each with any attributes as (values, attrs), and read the file."""

    def write_and_read(arrays, **source):
        with h5py.File(path := tmp_path / "a.h5", "w") as file:
            for name, entry in ({"data": SAMPLES} | arrays).items():
                values, attrs = entry if isinstance(entry, tuple) else (entry, {})
                file.create_dataset(name, data=values).attrs.update(attrs)
        return read_array(path, **source)

    return write_and_read


@pytest.mark.parametrize(
    ("arrays", "source"),
    [
        *(({name: TIME}, {}) for name in ("time", "TIME", "t", "times", "TimeBase", "time_mirnov")),
        *(({"time": (1e3 * TIME, {key: "ms"})}, {}) for key in ("units", "Unit", "UNIT_STRING")),
        *(
            ({"time": (1e3 * TIME, {"units": unit})}, {})
            for unit in ("msec", "Milliseconds", "[ms]", np.bytes_("ms "), ["ms"])
        ),
        *(({"t": (1e6 * TIME, {"units": u})}, {}) for u in ("us", "\u00b5s", "\u03bcs", "usec")),
        *(({name: 1e3 * TIME}, {}) for name in ("time_ms", "Time (ms)", "t [ms]", "timeMs")),
        ({"time": (1e3 * TIME, {"long_name": "Time (ms)"})}, {}),
        ({"time": 1e3 * TIME, "time_unit": "ms"}, {}),
        ({"time": 1e3 * TIME}, {"time_unit": "ms"}),
        ({"time": (1e3 * TIME).astype("f4")}, {"time_unit": "MS", "fs": FS}),
        ({"time": ((1e6 * TIME).round().astype("i4"), {"scale_factor": 1e-6})}, {}),
        ({"clock": TIME}, {"time": "clock"}),
        ({"time": TIME[::100], "time_fast": TIME}, {}),
        ({"dt": 1e-6, "t0": 2.0}, {}),
        ({"SampleRate": (1000, {"units": "kHz"}), "t0": (2000, {"units": "ms"})}, {}),
        ({"data": SAMPLES.T, "time": TIME}, {}),
    ],
)
def test_the_time_is_found_and_read_in_its_unit(read, arrays, source):
    header, samples = read(arrays, **source)
    np.testing.assert_array_equal(samples, SAMPLES)
    assert header.timebase.fs == FS
    assert header.timebase.spans[0].start_s == pytest.approx(2, abs=1e-9)
    assert header.remarks == []


@pytest.mark.parametrize(
    ("arrays", "source", "message"),
    [
        ({"time": 1e3 * TIME}, {}, r"no unit.*in ms at 1 MHz: set source\.time_unit to ms or s"),
        ({"time": 1e6 * (TIME - 2)}, {}, r"set source\.time_unit to .*us"),
        ({"time": 1e3 * TIME}, {"fs": FS}, r"probably in ms, so set source\.time_unit to ms"),
        ({"time": 1e6 * TIME, "fs": FS}, {}, r"probably in us, so set source\.time_unit to us"),
        ({"fs": 1000}, {"fs": FS}, r"probably in kHz, so set source\.time to false"),
        ({"time": TIME}, {"fs": 1e5}, "runs at 1e.06 Hz, not 100000"),
        ({"time": (TIME, {"units": "ticks"})}, {}, r"'ticks'.*source\.time_unit"),
        ({"time": TIME}, {"time_unit": "weeks"}, r"source\.time_unit cannot be 'weeks'"),
        ({"time": TIME}, {"time": "tiem"}, "did you mean 'time'"),
        ({"time_a": TIME, "time_b": 2 * TIME}, {}, r"could each be its time.*source\.time"),
        ({"time": TIME[:-1], "fs": FS}, {}, r"time has shape \(1999,\)"),
        ({"fs": FS, "R": [180, 185, 190]}, {}, r"probably in cm or mm: set source\.length_unit"),
        ({"fs": FS, "R": ([1, 2, 3], {"units": "cm"}), "z": [1, 2, 3]}, {}, "z has no unit"),
        ({"data": (SAMPLES, {"scale_factor": "big"}), "fs": FS}, {}, "scale_factor is 'big'"),
    ],
)
def test_what_has_no_single_reading_is_refused(read, arrays, source, message):
    with pytest.raises(InputError, match=message):
        read(arrays, **source)


def test_a_slow_time_without_a_unit_is_read_in_seconds_with_a_remark(read):
    header, _ = read({"time": 1e3 * (TIME - 2)})
    assert header.timebase.fs == 1e3
    assert "in ms at 1 MHz: set source.time_unit" in header.remarks[0]
    assert "time in s (assumed)" in header.details_in_words()


def test_the_files_time_can_be_ignored(read):
    timebase = read({"time": TIME**3}, time=False, fs=5e5)[0].timebase
    assert (timebase.fs, timebase.spans[0].start_s) == (5e5, 0)


@pytest.mark.parametrize(
    ("arrays", "source"),
    [
        ({"R": ([180, 185, 190], {"units": "cm"})}, {}),
        ({"r_mm": [1800, 1850, 1900]}, {}),
        ({"R": ([180, 185, 190], {"Unit": "Centimeters"})}, {}),
        ({"R": [[180, 185, 190]]}, {"length_unit": "cm"}),
    ],
)
def test_positions_are_read_in_their_unit(read, arrays, source):
    header, _ = read(arrays, fs=FS, **source)
    assert [channel.R for channel in header.channels.streamed] == [1.8, 1.85, 1.9]


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"data": (SAMPLES, {"scale_factor": 0.5, "add_offset": 3})}, SAMPLES / 2 + 3),
        ({"data": (SAMPLES, {"Scale Factor": [1, 2, 4]})}, SAMPLES * [[1], [2], [4]]),
        ({"data": (SAMPLES, {"_Unsigned": "true"})}, SAMPLES.astype("u2")),
        ({"data": (SAMPLES, {"missing_value": 7})}, np.where(SAMPLES == 7, np.nan, SAMPLES)),
        ({"data": (SAMPLES, {"valid_min": 0})}, np.where(SAMPLES < 0, np.nan, SAMPLES)),
        ({"mask": SAMPLES > 990}, np.where(SAMPLES > 990, np.nan, SAMPLES)),
    ],
)
def test_packing_and_masks_are_applied(read, arrays, expected):
    np.testing.assert_array_equal(read(arrays, fs=FS)[1], expected)


def test_a_gain_that_follows_no_convention_is_named(read):
    header, samples = read({"data": (SAMPLES, {"gain": 20})}, fs=FS)
    np.testing.assert_array_equal(samples, SAMPLES)
    assert "gain may be a calibration, which is not applied" in header.remarks[0]


ROUNDINGS = {
    "single, in ms": lambda t: (1e3 * t).astype("f4").astype(float) / 1e3,
    "6 places": lambda t: np.char.mod("%.6f", t).astype(float),
    "7 digits": lambda t: np.char.mod("%.6e", t).astype(float),
    "single, printed": lambda t: t.astype("f4").astype(str).astype(float),
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@given(st.sampled_from([3e5, 5e5, 1.2e6, 2e6]), st.integers(0, 9000))
def test_a_rounded_time_fits_its_rate_and_no_other(rounding, fs, start_ms):
    time = ROUNDINGS[rounding](start_ms / 1e3 + np.arange(5000) / fs)
    assert fit_rate_and_start(time, fs) == pytest.approx((fs, start_ms / 1e3), abs=2e-6)
    for wrong_time, wrong_fs in ((time, 1.01 * fs), (np.delete(time, range(2000, 2050)), fs)):
        with pytest.raises(InputError, match="not evenly spaced"):
            fit_rate_and_start(wrong_time, wrong_fs)
