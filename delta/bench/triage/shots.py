"""Hard shots with a few rare events, on which the scores are judged."""

from dataclasses import replace
from math import hypot
from typing import NamedTuple

import numpy as np

from delta.sources.kstar.grid import COLUMNS, ROWS
from delta.sources.kstar.hard_shots.family import CHUNK_S, draw_shot
from delta.sources.kstar.hard_shots.truth import Crash, HardShot, Mode
from delta.sources.kstar.simulator import START_S

KINDS = ("burst", "crash", "onset", "burst")
N_CHUNKS = 100  # So the four events are in 4 % of the chunks.
TYPICAL_LEVEL_V = 1.3


class RareShot(NamedTuple):
    """A shot, and the kind of rare event in each chunk that has one."""

    truth: HardShot
    events: dict[int, str]


def draw_rare_shot(seed: int, n_chunks: int = N_CHUNKS, kinds: tuple[str, ...] = KINDS) -> RareShot:
    """Plant rare events in a hard shot, which keeps its turbulence, pick-up and broken channels.

    Its lasting modes become steady lines. With an odd seed it also keeps any trains of sawteeth
    and ELMs, which are routine. A burst lasts 2 to 4 ms, and reaches about five channels. Its peak
    is about the RMS of the noise and the turbulence.
    """
    drawn = draw_shot(seed, n_chunks)
    rng = np.random.default_rng([seed, 4])
    lines = [
        replace(mode, times_s=(0.0, drawn.end_s + 1), hz=(mode.hz[0],) * 2)
        for mode in drawn.modes
        if mode.kind in ("tearing", "kink")
    ]
    crashes = [crash for crash in drawn.crashes if seed % 2 and crash.kind != "crash"]
    first, last = (int((time_s - START_S) / CHUNK_S) for time_s in drawn.flat_top_s)
    chunks = rng.choice(np.arange(first + 3, last - 1, 3), len(kinds), replace=False).tolist()
    r, _ = drawn.geometry.flux_coordinates()
    _, z = drawn.geometry.positions()
    rms = hypot(drawn.noise_v / TYPICAL_LEVEL_V, drawn.turbulence.rms)
    for chunk, kind in zip(chunks, kinds, strict=True):
        start_s = START_S + (chunk + rng.uniform(0.02, 0.78)) * CHUNK_S
        cell = rng.integers(3, ROWS - 3), rng.integers(1, COLUMNS - 1)
        hz = (rng.uniform(5e3, 240e3),) * 2
        if kind == "burst":
            times_s = start_s, start_s + rng.uniform(2e-3, 4e-3)
            amplitude = rms * rng.uniform(0.8, 1.5)
            burst = Mode("chirp", times_s, hz, amplitude, float(r[cell]), 0.02, m=5)
            lines.append(replace(burst, z=float(z[cell]), height=0.03))
        elif kind == "onset":
            times_s = start_s, drawn.end_s + 1
            amplitude = rng.uniform(0.005, 0.03)
            lines.append(Mode("kink", times_s, hz, amplitude, float(r[cell]), 0.04, rise_s=2e-3))
        else:
            crashes.append(
                Crash("crash", start_s, rng.uniform(0.03, 0.1), float(r[cell]), width=0.05)
            )
    truth = replace(drawn, modes=tuple(lines), crashes=tuple(crashes))
    return RareShot(truth, dict(zip(chunks, kinds, strict=True)))
