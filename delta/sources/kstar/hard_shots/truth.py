"""The description of a hard shot, which is both the simulator's input and the truth to find.

Amplitudes are fractions of the flat-top temperature. Times are in s and lengths in m. Velocities
and mode numbers are positive upwards, and `r` names a flux surface as in `Geometry`.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from delta.errors import InputError
from delta.runtime.hdf5 import read_hdf5
from delta.sources.kstar.hard_shots.geometry import Geometry
from delta.sources.kstar.simulator import CHUNK_SIZE, FS, START_S, TRUTH_ATTRIBUTE

CrashKind = Literal["sawtooth", "elm", "crash"]
FaultKind = Literal["dead", "stuck", "clipped", "dies", "polarity"]


@dataclass(frozen=True)
class Mode:
    """A coherent wave on one flux surface, which lasts from the first of `times_s` to the last.

    Attributes
    ----------
    kind
        A tearing mode changes sign across its surface, and the others peak on it.
    times_s, hz
        The frequency at these times. It is linear between them. If it ends at zero, the mode locks
        then, and stays as a static perturbation.
    amplitude
        The peak of the fundamental.
    r, width
        The mode's surface, and its radial half-width.
    m
        The poloidal mode number.
    harmonics
        The peaks of the second, third and higher harmonics, as shares of `amplitude`.
    rise_s
        The time in which the mode appears, and in which it vanishes.
    growth_s
        If given, the amplitude grows by a factor e in this time, and reaches its peak at the end.
    z, height
        If `height` is given, the mode is confined to about that distance from `z`.
    phase
        The phase in rad on the midplane, at the start.
    """

    kind: Literal["tearing", "kink", "chirp", "precursor"]
    times_s: tuple[float, ...]
    hz: tuple[float, ...]
    amplitude: float = 0.03
    r: float = 0.32
    width: float = 0.025
    m: int = 2
    harmonics: tuple[float, ...] = ()
    rise_s: float = 1e-4
    growth_s: float | None = None
    z: float = 0.0
    height: float | None = None
    phase: float = 0.0

    def __post_init__(self) -> None:
        if not 2 <= len(self.times_s) == len(self.hz) or min(np.diff(self.times_s)) <= 0:
            raise InputError("a mode needs two or more rising times_s, and one of hz for each")

    @property
    def locked_at(self) -> float | None:
        """The time at which the mode stops turning, or None if it never does."""
        return self.times_s[-1] if self.hz[-1] == 0 else None

    def frequency(self, time_s: ArrayLike) -> NDArray[np.float64]:
        """Return the fundamental's frequency in Hz. Outside the mode's life it is the nearest."""
        return np.asarray(np.interp(np.asarray(time_s, float), self.times_s, self.hz))


@dataclass(frozen=True)
class Crash:
    """A sudden fall of the temperature, which begins at `time_s` and takes `length_s`.

    Attributes
    ----------
    kind
        In a sawtooth the temperature falls inside `r` and rises outside it. In an ELM it falls
        outside `r` alone. In a plain crash it falls everywhere, and by most inside `r`.
    size
        The greatest fall.
    recovery_s
        A sawtooth recovers linearly in this time, and the others by a factor e.
    width
        The radial distance over which the fall changes at `r`.
    """

    kind: CrashKind
    time_s: float
    size: float = 0.1
    r: float = 0.3
    length_s: float = 1e-4
    recovery_s: float = 5e-3
    width: float = 0.02


@dataclass(frozen=True)
class Turbulence:
    """Broadband eddies, which each column carries at its own velocity.

    Attributes
    ----------
    hz, width_hz
        The centre and the standard deviation of the Gaussian power spectrum.
    velocities
        Each column's velocity in m/s.
    vertical_length, horizontal_length, falloff
        At every frequency, the coherence over a distance d is exp(-(d / length) ** falloff). The
        columns are in phase at z = 0, and the shear tilts the eddies above and below.
    """

    rms: float = 0.01
    hz: float = 55e3
    width_hz: float = 18e3
    velocities: tuple[float, ...] = (-5e3, -3e3, -1.5e3, 2e3, 3e3, 5e3, 8e3, 12e3)
    vertical_length: float = 0.05
    horizontal_length: float = 0.03
    falloff: float = 1.0


@dataclass(frozen=True)
class Pickup:
    """An electrical line that all channels have in phase, with and without plasma.

    Each channel's peak differs from `volts` by up to the share `spread`.
    """

    hz: float
    volts: float = 0.01
    spread: float = 0.0


@dataclass(frozen=True)
class Fault:
    """A broken channel.

    A `dead` one has noise alone, and one that `dies` is so from `time_s` on. A `stuck` one stays at
    the digitiser's upper limit, and a `clipped` one has its flat-top level `headroom_v` below that.
    With swapped `polarity`, the signal is negative.
    """

    kind: FaultKind
    channel: str
    time_s: float = 0.0
    headroom_v: float = 0.0


@dataclass(frozen=True)
class HardShot:
    """Everything that is planted in a shot. By default that is only turbulence and noise.

    Attributes
    ----------
    n_chunks
        The length, in chunks of 20 ms. The first comes before the plasma, which begins at time 0.
    seed
        The seed of the noise, the turbulence and the channels' levels.
    ramp_up_s
        The time at which the flat top begins.
    ramp_down_s
        The times at which the flat top and the plasma end, if the shot includes them.
    noise_v
        The standard deviation of each channel's white noise. The levels are 0.8 to 1.8 V.
    """

    n_chunks: int
    seed: int = 0
    modes: tuple[Mode, ...] = ()
    crashes: tuple[Crash, ...] = ()
    turbulence: Turbulence = Turbulence()
    pickup: tuple[Pickup, ...] = ()
    faults: tuple[Fault, ...] = ()
    noise_v: float = 0.012
    ramp_up_s: float = 0.01
    ramp_down_s: tuple[float, float] | None = None
    geometry: Geometry = field(default_factory=Geometry)

    @property
    def end_s(self) -> float:
        """The time at which the recording ends."""
        return START_S + self.n_chunks * CHUNK_SIZE / FS

    @property
    def flat_top_s(self) -> tuple[float, float]:
        """The times between which the plasma is at its full temperature."""
        return self.ramp_up_s, self.ramp_down_s[0] if self.ramp_down_s else self.end_s

    @property
    def is_quiet(self) -> bool:
        """Whether the plasma has no mode and no crash."""
        return not self.modes and not self.crashes

    def inversion_R(self, crash: Crash) -> float:
        """Return a sawtooth's inversion radius on the midplane in m, and NaN for other crashes."""
        return self.geometry.midplane_R(crash.r) if crash.kind == "sawtooth" else np.nan


def read_truth(path: Path) -> HardShot:
    """Return the truth that is kept in the file of a hard shot."""
    with read_hdf5(path) as file:
        text = file.attrs.get(TRUTH_ATTRIBUTE, "")
    try:
        return msgspec.json.decode(text, type=HardShot)
    except msgspec.DecodeError:
        raise InputError(f"{path} is not a hard shot: write one with simulate --hard") from None
