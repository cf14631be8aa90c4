"""The signals of a shot with an island, as ECEI, Mirnov coils and D-alpha record them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.sources.kstar.attributes import Attributes
from delta.sources.kstar.island_shots import surfaces
from delta.sources.kstar.island_shots.surfaces import Floats
from delta.sources.kstar.island_shots.truth import Island, elm_onsets
from delta.sources.kstar.positions import FIRST_BAND_GHZ, positions
from delta.sources.kstar.simulator import DEFAULT_SHOT, DEVICE, OPTICS, Physics, Plasma, times_of

# The turbulence, the noise and the broken channels of the plain shot stay.
BACKGROUND = Physics(mode_amplitude=0, sawtooth_amplitude=0, triad_amplitude=0, burst_amplitude=0)
GRADIENT_LENGTH_M = 0.4
# Heat conduction and the size of a channel smooth the separatrix, which leaves these.
HARMONICS = np.arange(1, 4)
# An ELM lowers the temperature by this share, outside this share of the minor radius.
ELM_DEPTH = 0.15
ELM_REACH = 0.88
ELM_RISE_S = 1e-4
ELM_RECOVERY_S = 5e-3
DALPHA_DECAY_S = 1e-3
COIL_FS = 400e3
COIL_NOISE = 0.3
COIL_PHASE_SCATTER_RAD = 0.04
DALPHA_FS = 50e3
DALPHA_NOISE = 0.02


def optics_for(island: Island) -> dict[str, Any]:
    """Return the ECEI settings, with the frequency that puts the view on the island."""
    R = positions(DEVICE, DEFAULT_SHOT, Attributes(OPTICS))[0][0]
    lo_ghz = Attributes(OPTICS).number("LoFreq")
    # A channel's R goes as the inverse of its frequency.
    radius_times_ghz = R[0] * (lo_ghz + FIRST_BAND_GHZ)
    wanted = surfaces.midplane_R(island, island.radius) + island.view_offset
    change_ghz = radius_times_ghz * (1 / wanted - np.mean(1 / R))
    return OPTICS | {"LoFreq": round(lo_ghz + change_ghz, 1)}


class IslandPlasma(Plasma):
    """A plasma whose temperature is flat inside a rotating island, and whose edge has ELMs."""

    def __init__(self, island: Island, seed: int) -> None:
        optics = optics_for(island)
        super().__init__(BACKGROUND, seed, optics)
        R, z = positions(DEVICE, DEFAULT_SHOT, Attributes(optics))
        r = surfaces.half_width(island, R, z)[..., None]
        self._frequency_hz = island.frequency_hz
        lag = HARMONICS * island.m * surfaces.theta_star(island, R, z)[..., None]
        amplitudes = _harmonic_amplitudes(r - island.radius, island.width)
        self._harmonics = (amplitudes * np.exp(-1j * lag)).astype("c8")
        edge = np.tanh((r / island.minor_radius - ELM_REACH) / 0.03)
        self._elm_depth = (ELM_DEPTH * (1 + edge) / 2).astype("f4")

    def fluctuation(self, index: int) -> NDArray[np.float32]:
        """Return one chunk's relative temperature fluctuation, as (row, column, time)."""
        t = times_of(index)
        phase = 2 * np.pi * self._frequency_hz * t
        waves = np.exp(1j * HARMONICS[:, None] * phase).astype("c8")
        total = super().fluctuation(index) + (self._harmonics @ waves).real
        return np.asarray(total - self._elm_depth * _elms(t, ELM_RECOVERY_S).astype("f4"), "f4")


def coil_arrays(island: Island, end_s: float, seed: int) -> dict[str, Any]:
    """Return the coils' signals in T/s from 0 to `end_s`, as the arrays of an .npz file."""
    rng = np.random.default_rng([seed, 4])
    t = np.arange(round(end_s * COIL_FS)) / COIL_FS
    phi = np.radians(island.coil_phi)
    lag = island.n * phi + rng.normal(0, COIL_PHASE_SCATTER_RAD, len(phi))
    gain = rng.uniform(0.7, 1.3, len(phi))
    for coil, factor in ((island.swapped_coil, -1), (island.dead_coil, 0)):
        if coil is not None:
            gain[coil] *= factor
    data = gain[:, None] * np.cos(2 * np.pi * island.frequency_hz * t - lag[:, None])
    data += COIL_NOISE * rng.standard_normal(data.shape)
    return {"data": data.astype("f4"), "fs": COIL_FS, "names": list(coil_angles(island))}


def coil_angles(island: Island) -> dict[str, float]:
    """Return each coil's toroidal angle in degrees, by its name."""
    return {f"MC{number:02d}": phi for number, phi in enumerate(island.coil_phi, 1)}


def dalpha_arrays(end_s: float, seed: int) -> dict[str, Any]:
    """Return the D-alpha light from 0 to `end_s`, as the arrays of an .npz file."""
    t = np.arange(round(end_s * DALPHA_FS)) / DALPHA_FS
    noise = DALPHA_NOISE * np.random.default_rng([seed, 5]).standard_normal(len(t))
    data = 1 + 3 * _elms(t, DALPHA_DECAY_S) + noise
    return {"data": data[None].astype("f4"), "fs": DALPHA_FS, "names": ["Dalpha"]}


def _harmonic_amplitudes(distance: Floats, width: float) -> Floats:
    """Return the `HARMONICS` of dT/T along a last axis, at distances from an island's centre."""
    angle = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    # A surface outside the separatrix has the temperature of its distance at the X-point.
    squared = distance**2 - (width / 2) ** 2 * (1 + np.cos(angle)) / 2
    change = (distance - np.sign(distance) * np.sqrt(squared.clip(0))) / GRADIENT_LENGTH_M
    return np.asarray(2 * np.fft.rfft(change)[..., HARMONICS].real / len(angle))


def _elms(t: Floats, decay_s: float) -> Floats:
    """Return a pulse for each ELM, which rises at once to nearly 1 and then decays."""
    total = np.zeros(len(t))
    for onset_s in elm_onsets(t[-1]):
        during = slice(*np.searchsorted(t, [onset_s, onset_s + 15 * decay_s]))
        age = t[during] - onset_s
        total[during] += (1 - np.exp(-age / ELM_RISE_S)) * np.exp(-age / decay_s)
    return total
