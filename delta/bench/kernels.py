"""`delta.analyze` against the baseline, on one chunk of the paper's size."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from delta.bench.baseline import baseline
from delta.errors import DeltaError
from delta.results.in_memory import analyze
from delta.spectral.builds import instruction_set

N_CHANNELS, N_SAMPLES, FS, NFFT = 192, 10_000, 5e5, 512
TOLERANCES = {
    "cross_power": 1e-4,
    "coherence": 1e-4,
    "cross_phase": 1e-3,
    "cross_correlation": 1e-4,
}

Results = Mapping[Any, Any]


@dataclass(frozen=True)
class Comparison:
    instruction_set: str
    repeats: int
    baseline_ms: float
    delta_ms: float
    largest_differences: dict[str, float]

    @property
    def speedup(self) -> float:
        return self.baseline_ms / self.delta_ms

    def as_dict(self) -> dict[str, Any]:
        return {"kernels": asdict(self) | {"speedup": self.speedup}}

    def as_rows(self) -> list[tuple[str, str]]:
        worst = ", ".join(f"{name} {d:.0e}" for name, d in self.largest_differences.items())
        return [
            ("chunk", f"{N_CHANNELS} x {N_SAMPLES}, nfft {NFFT}, all pairs, four quantities"),
            ("method", f"one thread, in turns, median of {self.repeats}"),
            ("baseline", f"{self.baseline_ms:.0f} ms (NumPy, SciPy and BLAS)"),
            ("delta.analyze", f"{self.delta_ms:.0f} ms ({self.instruction_set})"),
            ("speed-up", f"{self.speedup:.2f}x"),
            ("differences", worst),
        ]


def compare(repeats: int) -> Comparison:
    rng = np.random.default_rng(0)
    samples = rng.standard_normal((N_CHANNELS, N_SAMPLES), np.float32)
    samples += rng.standard_normal(N_SAMPLES, np.float32)  # a common part, for a phase to compare
    contenders: list[Callable[[], Results]] = [
        lambda: baseline(samples, FS, NFFT),
        lambda: analyze(samples, FS, NFFT, threads=1),
    ]
    with threadpool_limits(1):
        differences = largest_differences(*(contender() for contender in contenders))
        rounds = [[_milliseconds(contender) for contender in contenders] for _ in range(repeats)]
    for name, difference in differences.items():
        if not difference <= TOLERANCES[name]:
            raise DeltaError(
                f"{name} differs from the baseline's by {difference:.1e}, so no time is given: "
                "rebuild the kernels, and run the tests"
            )
    baseline_ms, delta_ms = map(median, zip(*rounds, strict=True))
    return Comparison(instruction_set(), repeats, baseline_ms, delta_ms, differences)


def largest_differences(expected: Results, found: Results) -> dict[str, float]:
    """Each on the scale of its tolerance in docs/maths.md."""

    def gap(name: str) -> NDArray[Any]:
        return np.asarray(np.abs(np.asarray(found[name]) - expected[name]))

    phase = gap("cross_phase")[expected["coherence"] > 0.1]
    relative = {
        "cross_power": gap("cross_power") * expected["coherence"] / expected["cross_power"],
        "coherence": gap("coherence"),
        "cross_phase": np.minimum(phase, np.abs(2 * np.pi - phase)),
        "cross_correlation": gap("cross_correlation") / expected["cross_correlation"].max(),
    }
    return {name: float(values.max()) for name, values in relative.items()}


def _milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - start)
