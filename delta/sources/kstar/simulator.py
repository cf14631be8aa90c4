"""A simulator that writes a shot file in KSTAR's layout, with physics whose answers are known."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError
from delta.runtime.files import partial_path
from delta.runtime.hdf5 import create_hdf5, read_hdf5
from delta.runtime.progress import ProgressCallback
from delta.sources.kstar.attributes import Attributes
from delta.sources.kstar.grid import COLUMNS, ROWS, channel_name
from delta.sources.kstar.positions import positions
from delta.sources.kstar.recorded import GROUP, VOLTS_PER_COUNT

FS = 500e3
CHUNK_SIZE = 10_000
START_S = -CHUNK_SIZE / FS  # One chunk comes before the plasma, for the offsets.
DEVICE = "GT"
DEFAULT_SHOT = 22289
OPTICS: dict[str, Any] = {
    "TFcurrent": 18.0,
    "LoFreq": 94.0,
    "LensFocus": 500.0,
    "LensZoom": 200.0,
    "Mode": "X",
}
TRUTH_ATTRIBUTE = "delta_simulation"

# Each chunk's turbulence is filtered with this many of its neighbours' samples on either side.
MARGIN_SAMPLES = 1000
# The phases of the triad's three waves swing by this much, at these frequencies.
WANDER_RAD = 2.4
WANDER_HZ = (61.0, 97.0, 151.0)
BURST_RISE_S = 1e-3

# Gives the chunk of a number as the digitiser records it, with the shape (row, column, time).
ChunkCounts = Callable[[int], NDArray[np.int16]]


@dataclass(frozen=True)
class Physics:
    """The features that are planted in a simulated shot.

    They are a coherent mode, turbulence, a sawtooth, a triad of waves, a burst, noise and broken
    channels. Amplitudes are fractions of the temperature. Columns count from 1, as in channel
    names. The mode and the turbulent eddies both move upwards.
    """

    mode_hz: float = 11_700.0
    mode_amplitude: float = 0.02
    mode_wavenumber_per_m: float = 9.0
    mode_column: int = 4  # The mode peaks in this column.
    turbulence_rms: float = 0.01
    turbulence_hz: float = 45e3
    turbulence_width_hz: float = 15e3
    turbulence_velocity_m_s: float = 5000.0
    sawtooth_period_s: float = 0.047
    sawtooth_amplitude: float = 0.03  # Its sign reverses in the middle of the array.
    # One column has two waves whose phases wander, and a third at the sum of their frequencies.
    # If the triad is coupled, the phase of the third is the sum of the other two.
    triad_hz: tuple[float, float] = (83e3, 109e3)
    triad_amplitude: float = 0.003
    triad_column: int = 2
    triad_is_coupled: bool = True
    burst_hz: float = 140e3
    burst_s: tuple[float, float] = (0.205, 0.245)
    burst_amplitude: float = 0.01
    burst_channel: str = "1806"  # The burst peaks in this channel.
    noise_v: float = 0.004
    dead_channels: tuple[str, ...] = ("0305", "1708")  # These have noise and no signal.
    stuck_channels: tuple[str, ...] = ("2102",)  # These stay at the digitiser's upper limit.


class Plasma:
    """A simulated plasma as an ECEI device sees it. Each chunk can be computed alone."""

    def __init__(self, physics: Physics, seed: int, optics: Mapping[str, Any] = OPTICS) -> None:
        self.physics = physics
        self.seed = seed
        rng = np.random.default_rng([seed, 0])
        self.offset_v = rng.uniform(-0.3, 0.3, (ROWS, COLUMNS, 1)).astype(np.float32)
        self.level_v = rng.uniform(0.8, 1.6, (ROWS, COLUMNS, 1)).astype(np.float32)
        self.level_v[channel_mask(physics.dead_channels)] = 0
        self.stuck = channel_mask(physics.stuck_channels)

        z = positions(DEVICE, DEFAULT_SHOT, Attributes(optics))[1][..., None]
        column = np.arange(1, COLUMNS + 1)[:, None]
        envelope = physics.mode_amplitude * np.exp(-(((column - physics.mode_column) / 2.5) ** 2))
        self.mode = (envelope * np.exp(-1j * physics.mode_wavenumber_per_m * z)).astype("c8")
        self.sawtooth = physics.sawtooth_amplitude * np.tanh((column - (COLUMNS + 1) / 2) / 2)

        peak_row, peak_column = np.argwhere(channel_mask((physics.burst_channel,)))[0]
        row = np.arange(ROWS)[:, None, None]
        distance_squared = (row - peak_row) ** 2 + (column - 1 - peak_column) ** 2
        self.burst = (physics.burst_amplitude * np.exp(-distance_squared / 4)).astype("f4")

        # Frozen eddies: each column sees one band-limited record, delayed by z / velocity.
        f = np.fft.rfftfreq(CHUNK_SIZE + 2 * MARGIN_SAMPLES, 1 / FS)
        band = np.exp(-(((f - physics.turbulence_hz) / physics.turbulence_width_hz) ** 2) / 2)
        band *= physics.turbulence_rms / np.sqrt(np.mean(band**2))
        delay = np.exp(-2j * np.pi * f * z / physics.turbulence_velocity_m_s)
        self.eddy_filter = (band * delay).astype("c8")

    def counts(self, index: int) -> NDArray[np.int16]:
        """Return one chunk as the digitiser records it, with the shape (row, column, time)."""
        rng = np.random.default_rng([self.seed, 1, index])
        volts = rng.standard_normal((ROWS, COLUMNS, CHUNK_SIZE), np.float32)
        volts *= self.physics.noise_v
        volts += self.offset_v
        if index > 0:
            volts += self.level_v * (1 + self.fluctuation(index))
        counts = np.rint(volts / VOLTS_PER_COUNT).clip(-32768, 32767).astype(np.int16)
        counts[self.stuck] = 32767
        return counts

    def fluctuation(self, index: int) -> NDArray[np.float32]:
        """Return one chunk's relative temperature fluctuation, as (row, column, time)."""
        t = times_of(index)
        before, now, after = (
            np.random.default_rng([self.seed, 2, i]).standard_normal((COLUMNS, CHUNK_SIZE), "f4")
            for i in (index - 1, index, index + 1)
        )
        white = np.concatenate(
            [before[:, -MARGIN_SAMPLES:], now, after[:, :MARGIN_SAMPLES]], axis=1
        )
        turbulence = np.fft.irfft(np.fft.rfft(white) * self.eddy_filter)
        total = turbulence[..., MARGIN_SAMPLES:-MARGIN_SAMPLES]
        total += (self.mode * np.exp(2j * np.pi * self.physics.mode_hz * t).astype("c8")).real
        total += (self.sawtooth * (t / self.physics.sawtooth_period_s % 1 - 0.5)).astype("f4")
        total[:, self.physics.triad_column - 1] += self._triad(t)
        start_s, end_s = self.physics.burst_s
        if t[0] < end_s and start_s < t[-1]:
            ramp = np.clip(np.minimum(t - start_s, end_s - t) / BURST_RISE_S, 0, 1)
            wave = ramp * np.sin(2 * np.pi * self.physics.burst_hz * t)
            total += self.burst * wave.astype("f4")
        return total.astype(np.float32, copy=False)

    def _triad(self, t: NDArray[np.float64]) -> NDArray[np.float32]:
        """Return the sum of the triad's three waves at these times."""
        physics = self.physics
        first, second, third = (WANDER_RAD * np.sin(2 * np.pi * hz * t) for hz in WANDER_HZ)
        if physics.triad_is_coupled:
            third = first + second
        waves = zip((*physics.triad_hz, sum(physics.triad_hz)), (first, second, third), strict=True)
        total = sum(np.cos(2 * np.pi * hz * t + wander) for hz, wander in waves)
        return np.asarray(physics.triad_amplitude * total, np.float32)


def times_of(index: int) -> NDArray[np.float64]:
    """Return the times of a chunk's samples, in s."""
    return START_S + (index * CHUNK_SIZE + np.arange(CHUNK_SIZE)) / FS


def channel_mask(names: tuple[str, ...]) -> NDArray[np.bool_]:
    """Return a (row, column) mask that is True for the named channels."""
    chosen = [channel_name(*cell) in names for cell in np.ndindex(ROWS, COLUMNS)]
    return np.reshape(chosen, (ROWS, COLUMNS))


def simulate(
    path: Path,
    n_chunks: int,
    *,
    shot: int | None = None,
    seed: int = 0,
    physics: Physics = Physics(),  # noqa: B008  (frozen)
    report: ProgressCallback | None = None,
) -> None:
    """Write a simulated shot, either completely or not at all.

    Parameters
    ----------
    path : Path
        The file to write. An earlier simulation there is replaced, and any other file is refused.
    n_chunks : int
        The length, in chunks of 10,000 samples at 500 kHz. The first comes before the plasma.
    shot : int or None
        The shot number to store. None stands for `DEFAULT_SHOT`.
    seed : int
        The seed of the noise, the turbulence and the channels' levels.
    physics : Physics
        The features to plant. They are also stored in the file, as JSON in `TRUTH_ATTRIBUTE`.
    report : callable or None
        Called after each chunk with the number written and the total.
    """
    counts = Plasma(physics, seed).counts
    truth = json.dumps(asdict(physics))
    write_shot(path, n_chunks, counts, optics=OPTICS, truth=truth, shot=shot, report=report)


def write_shot(
    path: Path,
    n_chunks: int,
    counts: ChunkCounts,
    *,
    optics: Mapping[str, Any],
    truth: str,
    shot: int | None,
    report: ProgressCallback | None,
) -> None:
    """Write the chunks that `counts` gives, with the attributes `optics` and the JSON `truth`."""
    if path.exists() and not _is_simulated(path):
        raise InputError(f"{path} exists and is not a simulated shot: choose another name")
    shot = DEFAULT_SHOT if shot is None else shot
    partial = partial_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with create_hdf5(partial) as file:
                file.attrs[TRUTH_ATTRIBUTE] = truth
                group = file.create_group(GROUP)
                group.attrs.update(optics, ShotNum=shot)
                _write_samples(group, n_chunks, counts, report)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path} ({error}): choose another folder") from None


def _is_simulated(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with read_hdf5(path) as file:
        return TRUTH_ATTRIBUTE in file.attrs


def _write_samples(
    group: h5py.Group, n_chunks: int, counts: ChunkCounts, report: ProgressCallback | None
) -> None:
    n_samples = n_chunks * CHUNK_SIZE
    group.attrs.update(
        SampleRate=[FS / 1e3, 0.0],
        TriggerTime=[START_S, START_S + n_samples / FS],
    )
    voltages = {
        cell: group.create_dataset(f"ECEI_{DEVICE}{channel_name(*cell)}/Voltage", n_samples, "i2")
        for cell in np.ndindex(ROWS, COLUMNS)
    }
    for index in range(n_chunks):
        chunk = counts(index)
        for cell, voltage in voltages.items():
            voltage[index * CHUNK_SIZE : (index + 1) * CHUNK_SIZE] = chunk[cell]
        if report:
            report(index + 1, n_chunks)
