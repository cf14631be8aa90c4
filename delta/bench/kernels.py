"""Benchmarks of `delta.analyze` on one chunk: against alternatives, by threads and by size."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from delta.bench import alternatives
from delta.bench.agreement import Results, require_agreement
from delta.bench.baseline import baseline
from delta.bench.table import Row, Table, time_interleaved, time_ms
from delta.errors import InputError
from delta.results.analyze import analyze
from delta.runtime.machine import usable_cores
from delta.spectral.builds import instruction_set
from delta.spectral.gpu_self_test import require_working_gpus

# These are the sizes of a chunk of KSTAR's ECEI, and the default segment length.
N_CHANNELS = 192
N_SAMPLES = 10_000
FS = 5e5
NFFT = 512
MANY_CHANNELS = 608  # This gives ten times as many pairs.


def chunk(n_channels: int = N_CHANNELS) -> NDArray[np.float32]:
    """Return a chunk of noise, as (channel, time), in whole counts like a digitiser's.

    The channels share a common signal, so that every pair has a phase to compare.
    """
    noise = np.random.default_rng(0).standard_normal((n_channels + 1, N_SAMPLES), np.float32)
    return np.asarray(np.rint(1000 * (noise[1:] + noise[0])))


def time_baseline_ms(repeats: int) -> float:
    """Return the baseline's median time for one chunk on one thread."""
    with threadpool_limits(1):
        work = partial(baseline, chunk(), FS, NFFT)
        return time_interleaved({"baseline": work}, repeats)["baseline"]


def compare_kernels(repeats: int) -> Iterator[Table]:
    """Yield a table of `delta.analyze` on one thread against the baseline and other packages.

    The floor is the time that the arithmetic of S alone would take at the machine's best rate.
    """
    samples = chunk()
    contenders: dict[str, Callable[[], Results]] = {
        "baseline": partial(baseline, samples, FS, NFFT),
        "delta.analyze": partial(analyze, samples, FS, NFFT),
    }
    if _has_gpu():
        counts = samples.astype(np.int16)
        contenders["delta.analyze, GPU"] = partial(analyze, counts, FS, NFFT, device="gpu")
    with threadpool_limits(1):
        expected = contenders["baseline"]()
        errors = {
            name: require_agreement(name, work(), expected) for name, work in contenders.items()
        }
        del errors["baseline"]
        product, flops = alternatives.sgemm()
        times = time_interleaved({**contenders, "sgemm": product}, repeats)
        gflop_s = flops / times.pop("sgemm") / 1e6
        terms = expected["coherence"].size * ((N_SAMPLES - NFFT) // (NFFT // 2) + 1)
        floor_ms = alternatives.FLOPS_PER_TERM * terms / gflop_s / 1e6
        times[f"floor: S at {gflop_s:.0f} GFLOP/s"] = floor_ms
        for name, ms, error in _time_alternatives(samples, expected):
            times[name] = ms
            errors[name] = error
    rows = [
        {
            "contender": name,
            "ms": ms,
            "speedup": times["baseline"] / ms,
            "difference": errors.get(name),
        }
        for name, ms in times.items()
    ]
    workload = f"{N_CHANNELS} x {N_SAMPLES}, nfft {NFFT}, all pairs, four quantities"
    yield Table("kernels", f"One thread ({instruction_set()}): {workload}", rows)


def _time_alternatives(
    samples: NDArray[Any], expected: Results
) -> Iterator[tuple[str, float, float]]:
    """Yield each other package's name, time in ms and largest error.

    They take seconds, so each is timed only once.
    """
    results: list[Any] = []
    ms = time_ms(lambda: results.append(alternatives.scipy_csd(samples, FS, NFFT)))
    yield "scipy.signal.csd, S only", ms, require_agreement("SciPy", results.pop(), expected)
    if find_spec("acoular"):
        # Acoular warns about BLAS's threads, which are already limited here.
        with warnings.catch_warnings(action="ignore"):
            alternatives.acoular_csm(samples[:2], FS, NFFT)  # The first call compiles it.
            ms = time_ms(lambda: results.append(alternatives.acoular_csm(samples, FS, NFFT)))
        same_window = analyze(samples, FS, NFFT, window="hann_symmetric", detrend="none")
        coherence = {"coherence": alternatives.coherence_from_csm(results.pop())}
        yield "Acoular, S only", ms, require_agreement("Acoular", coherence, same_window)


def compare_threads(repeats: int) -> Iterator[Table]:
    """Yield a table of the time of `delta.analyze` on 1, 2, 4 and more threads."""
    samples = chunk()
    contenders = {
        n: partial(analyze, samples, FS, threads=n) for n in powers_of_two_to(usable_cores())
    }
    expected = contenders[1]()
    for n, work in contenders.items():
        require_agreement(f"{n} threads", work(), expected)
    times = time_interleaved(contenders, 3 * repeats)
    rows = [{"threads": n, "ms": ms, "speedup": times[1] / ms} for n, ms in times.items()]
    yield Table("threads", "delta.analyze on the same chunk", rows)


def compare_shapes(repeats: int) -> Iterator[Table]:
    """Yield a table of the time of `delta.analyze` for other nfft, channels and pairs."""
    usual = chunk()
    cases = {f"nfft {nfft}": (usual, nfft) for nfft in (NFFT, 500, 1024, 4096)}
    cases[f"{MANY_CHANNELS} channels"] = chunk(MANY_CHANNELS), NFFT
    contenders: dict[str, dict[str, Callable[[], Any]]] = {}
    pairs = {}
    with threadpool_limits(1):
        for case, (samples, nfft) in cases.items():
            ours = partial(analyze, samples, FS, nfft)
            theirs = partial(baseline, samples, FS, nfft)
            contenders[case] = {"ours": ours, "baseline": theirs}
            results = ours()
            require_agreement(case, results, theirs())
            pairs[case] = results.sizes["pair"]
            del results  # They can take a gigabyte.
        expected = baseline(usual, FS, NFFT)
        for case, n_cmp in (("one ref", N_CHANNELS), ("a few pairs", 8)):
            ours = partial(analyze, usual, FS, ref=0, cmp=f"0-{n_cmp - 1}")
            contenders[case] = {"ours": ours}
            require_agreement(case, ours(), {name: full[:n_cmp] for name, full in expected.items()})
            pairs[case] = n_cmp
        # The cases are not interleaved, because a user analyses chunk after chunk of one size.
        times = {case: time_interleaved(calls, repeats) for case, calls in contenders.items()}
    rows: list[Row] = []
    for case, n_pairs in pairs.items():
        ms = times[case]["ours"]
        theirs_ms = times[case].get("baseline")
        rows.append({"case": case, "pairs": n_pairs, "ms": ms, "baseline_ms": theirs_ms})
        rows[-1]["speedup"] = theirs_ms / ms if theirs_ms else None
    yield Table("shapes", "delta.analyze at other sizes, one thread", rows)


def powers_of_two_to(limit: int) -> list[int]:
    """Return 1, 2, 4 and so on below `limit`, and then `limit` itself."""
    return sorted({2**k for k in range(limit.bit_length())} | {limit})


def _has_gpu() -> bool:
    try:
        require_working_gpus()
    except InputError:
        return False
    return True
