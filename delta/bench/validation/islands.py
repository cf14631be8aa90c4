"""The part `islands` of `bench`, which scores the fitted m and n on simulated shots."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from delta.bench.hard_runs import store_shot
from delta.bench.table import Row, Table
from delta.results.open_equilibrium import open_equilibrium
from delta.runtime.stop import Stop
from delta.sources.kstar.island_shots.files import diagnostics_of, write_island_shot
from delta.sources.kstar.island_shots.surfaces import midplane_R
from delta.sources.kstar.island_shots.truth import Island, draw_island

log = logging.getLogger(__name__)

N_CHUNKS = 2
WINDOW_S = 0.0, 0.02
HALF_BAND_HZ = 2e3


class IslandScore(NamedTuple):
    """What was planted, and what `Run.mode_numbers` gives. A number that is unknown is NaN."""

    truth: Island
    m: float
    m_error: float
    n: float
    inversion_R: float
    reason: str


def island_of(seed: int) -> Island:
    """Return a seed's island. Any 36 seeds in a row have m to 6 and n to 3, in both directions."""
    sign = -1 if (seed + seed // 6 + seed // 18) % 2 else 1
    return draw_island(sign * (seed % 6 + 1), sign * (seed // 6 % 3 + 1), seed)


def score_island(seed: int, folder: Path) -> IslandScore:
    """Simulate and store a seed's shot, and fit its numbers. Nothing is left in `folder`."""
    truth = island_of(seed)
    band_hz = truth.frequency_hz - HALF_BAND_HZ, truth.frequency_hz + HALF_BAND_HZ
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name).absolute()
        files = write_island_shot(scratch / "ECEI.022290.GT.h5", N_CHUNKS, truth, seed=seed)
        equilibrium = open_equilibrium(files.equilibrium)
        with store_shot(files.ecei, scratch) as run:
            fit = run.mode_numbers(WINDOW_S, band_hz, equilibrium=equilibrium)
        source = diagnostics_of(files, truth)["mirnov"]["source"]
        with store_shot(files.mirnov, scratch, "mirnov", source=source) as run:
            coils = run.mode_numbers(WINDOW_S, band_hz)
    m, m_error, inversion_R = (fit[key].item() for key in ("m", "m_error", "inversion_R"))
    reason = "; ".join(filter(None, [fit["m_reason"].item(), coils["n_reason"].item()]))
    return IslandScore(truth, m, m_error, coils["n"].item(), inversion_R, reason)


def validate_islands(folder: Path, seeds: range, stop: Stop) -> Iterator[Table]:
    """Yield tables of how often the numbers are right, unknown and wrong, and of their errors."""
    scores = {}
    for seed in seeds:
        stop.check()
        log.info("scoring the island of seed %d", seed)
        scores[seed] = score_island(seed, folder)
    planted = np.array([(each.truth.m, each.truth.n) for each in scores.values()])
    fitted = np.array([(each.m, each.n) for each in scores.values()])
    is_right, is_unknown = fitted.round() == planted, np.isnan(fitted)
    misses: list[Row] = [
        {"seed": seed, "planted": f"{s.truth.m}/{s.truth.n}", "m": s.m, "n": s.n, "why": s.reason}
        for (seed, s), right in zip(scores.items(), is_right, strict=True)
        if not right.all()
    ]
    yield Table("island_misses", "Every island whose numbers are unknown or wrong", misses)
    counts: list[Row] = [
        {"number": name, "right": int(right.sum()), "unknown": int(unknown.sum())}
        | {"wrong": int(np.sum(~right & ~unknown))}
        for name, right, unknown in zip("mn", is_right.T, is_unknown.T, strict=True)
    ]
    yield Table("mode_numbers", f"Mode numbers of {len(scores)} islands", counts)
    errors = {
        "m": fitted[:, 0] - planted[:, 0],
        "m, in error bars": (fitted[:, 0] - planted[:, 0]) / [s.m_error for s in scores.values()],
        "inversion_R, mm": [
            1e3 * (s.inversion_R - midplane_R(s.truth, s.truth.radius)) for s in scores.values()
        ],
    }
    rows: list[Row] = []
    for name, values in errors.items():
        if len(known := np.abs(values)[np.isfinite(values)]):
            rows.append(
                {
                    "of": name,
                    "count": len(known),
                    "median": float(np.median(known)),
                    "largest": float(known.max()),
                }
            )
    yield Table("island_errors", "Absolute errors of what is known", rows)
