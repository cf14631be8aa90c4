"""`delta.analyze` on one chunk: beside other ways, with more threads, and at other sizes."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from delta.bench import rivals
from delta.bench.agreement import Results, require_agreement
from delta.bench.baseline import baseline
from delta.bench.table import Row, Table, in_turns, milliseconds
from delta.errors import InputError
from delta.results.analyze import analyze
from delta.runtime.machine import usable_cores
from delta.spectral.builds import instruction_set
from delta.spectral.gpu import require_gpu

N_CHANNELS, MANY_CHANNELS, N_SAMPLES, FS, NFFT = 192, 608, 10_000, 5e5, 512


def chunk(n_channels: int = N_CHANNELS) -> NDArray[np.float32]:
    """Counts of a digitiser, with a part in common so that there is a phase to compare."""
    noise = np.random.default_rng(0).standard_normal((n_channels + 1, N_SAMPLES), np.float32)
    return np.asarray(np.rint(1000 * (noise[1:] + noise[0])))


def baseline_ms(repeats: int) -> float:
    with threadpool_limits(1):
        return in_turns({"baseline": partial(baseline, chunk(), FS, NFFT)}, repeats)["baseline"]


def kernels(repeats: int) -> Iterator[Table]:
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
        gaps = {who: require_agreement(who, work(), expected) for who, work in contenders.items()}
        del gaps["baseline"]
        product, flops = rivals.sgemm()
        times = in_turns({**contenders, "sgemm": product}, repeats)
        gflop_s = flops / times.pop("sgemm") / 1e6
        terms = expected["coherence"].size * ((N_SAMPLES - NFFT) // (NFFT // 2) + 1)
        times[f"floor: S at {gflop_s:.0f} GFLOP/s"] = rivals.FLOPS_PER_TERM * terms / gflop_s / 1e6
        for who, ms, gap in _rivals(samples, expected):
            times[who], gaps[who] = ms, gap
    rows = [
        {"contender": who, "ms": ms, "speedup": times["baseline"] / ms, "difference": gaps.get(who)}
        for who, ms in times.items()
    ]
    what = f"{N_CHANNELS} x {N_SAMPLES}, nfft {NFFT}, all pairs, four quantities"
    yield Table("kernels", f"One thread ({instruction_set()}): {what}", rows)


def _rivals(samples: NDArray[Any], expected: Results) -> Iterator[tuple[str, float, float]]:
    """They take seconds, so each is timed once."""
    found: list[Any] = []
    ms = milliseconds(lambda: found.append(rivals.scipy_csd(samples, FS, NFFT)))
    yield "scipy.signal.csd, S only", ms, require_agreement("SciPy", found.pop(), expected)
    if find_spec("acoular"):
        with warnings.catch_warnings(action="ignore"):  # about BLAS threads, which are limited here
            rivals.acoular_csm(samples[:2], FS, NFFT)  # compiles it
            ms = milliseconds(lambda: found.append(rivals.acoular_csm(samples, FS, NFFT)))
        alike = analyze(samples, FS, NFFT, window="hann_symmetric", detrend="none")
        coherence = {"coherence": rivals.coherence_of(found.pop())}
        yield "Acoular, S only", ms, require_agreement("Acoular", coherence, alike)


def threads(repeats: int) -> Iterator[Table]:
    samples = chunk()
    contenders = {n: partial(analyze, samples, FS, threads=n) for n in doublings(usable_cores())}
    expected = contenders[1]()
    for n, work in contenders.items():
        require_agreement(f"{n} threads", work(), expected)
    times = in_turns(contenders, 3 * repeats)
    rows = [{"threads": n, "ms": ms, "speedup": times[1] / ms} for n, ms in times.items()]
    yield Table("threads", "delta.analyze on the same chunk", rows)


def shapes(repeats: int) -> Iterator[Table]:
    usual, wide = chunk(), chunk(MANY_CHANNELS)
    cases = {f"nfft {nfft}": (usual, nfft) for nfft in (NFFT, 500, 1024, 4096)}
    cases[f"{MANY_CHANNELS} channels"] = wide, NFFT
    contenders: dict[Any, Callable[[], Any]] = {}
    pairs = {}
    with threadpool_limits(1):
        for case, (samples, nfft) in cases.items():
            ours = contenders[case, "ours"] = partial(analyze, samples, FS, nfft)
            theirs = contenders[case, "baseline"] = partial(baseline, samples, FS, nfft)
            require_agreement(case, found := ours(), theirs())
            pairs[case] = found.sizes["pair"]
            del found
        expected = baseline(usual, FS, NFFT)
        for case, n_cmp in (("one ref", N_CHANNELS), ("a few pairs", 8)):
            ours = contenders[case, "ours"] = partial(
                analyze, usual, FS, ref=0, cmp=f"0-{n_cmp - 1}"
            )
            require_agreement(case, ours(), {name: all_[:n_cmp] for name, all_ in expected.items()})
            pairs[case] = n_cmp
        # Case by case, as a user would call it: chunk after chunk of one size.
        times: dict[Any, float] = {}
        for case in pairs:
            times |= in_turns({k: work for k, work in contenders.items() if k[0] == case}, repeats)
    rows: list[Row] = []
    for case, n_pairs in pairs.items():
        ms, theirs_ms = times[case, "ours"], times.get((case, "baseline"))
        rows.append({"case": case, "pairs": n_pairs, "ms": ms, "baseline_ms": theirs_ms})
        rows[-1]["speedup"] = theirs_ms and theirs_ms / ms
    yield Table("shapes", "delta.analyze at other sizes, one thread", rows)


def doublings(most: int) -> list[int]:
    return sorted({2**k for k in range(most.bit_length())} | {most})


def _has_gpu() -> bool:
    try:
        require_gpu()
    except InputError:
        return False
    return True
