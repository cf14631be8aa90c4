import shutil

import h5py
import numpy as np
import pytest
import scipy.signal

from delta.errors import InputError
from delta.sources import open_source
from delta.sources.kstar.simulator import Physics, simulate
from delta.sources.kstar.timing import recording_spans
from tests.support.records import load, relative_fluctuation


def opened(folder, path, **settings):
    return open_source(load(folder, source={"kind": "kstar_ecei", "path": path} | settings))


@pytest.fixture
def copy(shot_file, tmp_path):
    return shutil.copy(shot_file, tmp_path / "renamed.h5")


def test_samples_travel_as_recorded_with_their_offsets(shot_file, tmp_path):
    with opened(tmp_path, shot_file, time_s=[0.02, 0.05]) as source, h5py.File(shot_file) as file:
        header, recorded = source.header, file["ECEI/ECEI_GT0203/Voltage"][:]
        chunks = [source.read(span) for span in header.timebase.chunks()]
    assert (header.shot, header.dtype, len(header.channels)) == (22289, "<i2", 192)
    row = header.channels.index("0203")
    np.testing.assert_array_equal(np.hstack(chunks)[row], recorded[20_000:35_000])
    assert header.calibration.offset_v[row] == pytest.approx(np.median(recorded[500:5500]) * 1e-4)


def test_pulsed_recording_gives_spans_that_no_chunk_crosses():
    spans = recording_spans([-0.1, 1, 20], 1e3, 2500)
    assert [span.start_s for span in spans] == pytest.approx([-0.1, 1.9, 3.9])
    assert [span.n_samples for span in spans] == [1000, 1000, 500]


def test_a_recording_that_starts_late_takes_its_offsets_from_the_end(copy, tmp_path):
    with h5py.File(copy, "r+") as file:
        file["ECEI"].attrs["TriggerTime"] = [0.0, 0.12]
    with opened(tmp_path, copy) as source:
        assert source.header.calibration.offset_window_s == pytest.approx((0.11, 0.12))


def test_unreadable_files_are_refused(copy, tmp_path):
    with pytest.raises(InputError, match=r"other\.h5: no such file"):
        opened(tmp_path, "other.h5")
    with h5py.File(copy, "r+") as file:
        del file["ECEI"].attrs["SampleRate"]
    with pytest.raises(InputError, match="no usable attribute SampleRate"):
        opened(tmp_path, copy)
    with copy.open("r+b") as file:
        file.truncate(10**6)
    with pytest.raises(InputError, match=r"renamed\.h5: cannot be read"):
        opened(tmp_path, copy)


@pytest.mark.parametrize(
    "options", [{}, {"chunks": (999,)}, {"compression": "lzf"}, {"dtype": ">i2"}, {"dtype": "<i4"}]
)
def test_the_samples_are_the_same_however_a_channel_lies_in_the_file(shot_file, tmp_path, options):
    names = ["1204", "1304"]
    with h5py.File(shot_file) as original:
        counts = np.array([original[f"ECEI/ECEI_GT{name}/Voltage"] for name in names])
        with h5py.File(tmp_path / "other.h5", "w", userblock_size=1024) as file:
            file.create_group("ECEI").attrs.update(original["ECEI"].attrs)
            file["ECEI/ECEI_GT1204/Voltage"] = counts[0]
            file.create_dataset("ECEI/ECEI_GT1304/Voltage", data=counts[1], **options)
    with opened(tmp_path, "other.h5") as source:
        read = source.read(source.header.timebase.chunk(3))
    np.testing.assert_array_equal(read, counts[:, 30_000:40_000])


def test_a_file_that_is_cut_while_it_is_open_does_not_read_as_zeros(copy, tmp_path):
    with opened(tmp_path, copy) as source:
        with copy.open("r+b") as file:
            file.truncate(10**6)
        with pytest.raises(InputError, match=r"cannot be read \(the file is cut short"):
            source.read(source.header.timebase.chunk(3))


def test_the_simulator_plants_what_it_says(shot_file, tmp_path):
    physics = Physics()
    with opened(tmp_path, shot_file, channels=["1204", "1304"]) as source:
        lower, upper = source.header.channels.streamed
    x, y = np.hstack(
        [relative_fluctuation(shot_file, ["1204", "1304"], chunk) for chunk in range(1, 6)]
    )
    f, S = scipy.signal.csd(y, x, 5e5, nperseg=2000)
    peak = np.argmax(np.abs(S) * (f > 2e3))
    assert f[peak] == pytest.approx(physics.mode_hz, abs=125)
    wavenumber = np.angle(S[peak]) / (upper.z - lower.z)
    assert wavenumber == pytest.approx(physics.mode_wavenumber_per_m, rel=0.05)
    band = (f > 30e3) & (f < 60e3)
    slope = np.mean(np.angle(S[band]) / f[band])
    velocity = 2 * np.pi * (upper.z - lower.z) / slope
    assert velocity == pytest.approx(physics.turbulence_velocity_m_s, rel=0.05)


def test_the_simulator_overwrites_no_real_shot(tmp_path):
    real = tmp_path / "real.h5"
    h5py.File(real, "w").close()
    before = real.read_bytes()
    with pytest.raises(InputError, match="not a simulated shot"):
        simulate(real, 2)
    assert real.read_bytes() == before
