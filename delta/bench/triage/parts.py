"""Measures how well the scores rank, what they cost, and what rounding gains and loses."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from delta.bench.emulator import Line
from delta.bench.hard_runs import hard_run
from delta.bench.inline import read_chunks
from delta.bench.link import LIGHT_WORK
from delta.bench.measurement import measure
from delta.bench.one_hop import emulated_link
from delta.bench.table import Row, Table
from delta.bench.triage.shots import KINDS, N_CHUNKS, draw_rare_shot
from delta.config.loading import config_from
from delta.config.settings import Config
from delta.model.reduction import best_first
from delta.registry.engines import BUILT_IN_ENGINE
from delta.results.analyze import analyze
from delta.results.run import snapshot_of
from delta.results.training import train
from delta.runtime.stop import Stop
from delta.sources import open_source
from delta.sources.factory import check_source
from delta.sources.kstar.hard_shots.family import draw_shot
from delta.sources.kstar.hard_shots.plasma import write_hard_shot
from delta.sources.kstar.simulator import simulate
from delta.transport.compression.blosc import Compressor
from delta.triage.ranking import open_scorer
from delta.triage.rounding import Rounder
from delta.view.plot import plot

log = logging.getLogger(__name__)

FIRST_SHARE = 0.15
TRAINING_SEEDS = range(6)
# One shot is scored for every so many of the seeds, since each is five times the usual length.
SEEDS_PER_SHOT = 4
SLOW_LINK = Line(0.15, 20e6)
TOLERANCES = (0.1, 0.5)


def rank_rare_events(folder: Path, seeds: range, stop: Stop) -> Iterator[Table]:
    """Yield the share of rare events that each score has among the first chunks, and its cost."""
    for seed in TRAINING_SEEDS:
        log.info("storing shot %d to learn from", seed)
        storage = {"path": str(folder / "runs"), "samples": False}
        truth = draw_rare_shot(seed).truth
        hard_run(truth, folder, str(seed), report=stop.checking(lambda *_: None), storage=storage)
    train(str(folder / "runs"), (), stop).save(folder / "novelty.npz")
    triages = {"activity": "activity", "model": {"model": "novelty.npz"}}
    found: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    chunk_ms = defaultdict(list)
    path = folder / "shot.h5"
    for seed in seeds[: max(len(seeds) // SEEDS_PER_SHOT, 1)]:
        log.info("scoring shot %d", seed)
        truth, events = draw_rare_shot(seed)
        write_hard_shot(path, truth, report=stop.checking(lambda *_: None))
        scores = {}
        for name, score in triages.items():
            scores[name], ms = _score(_config(path, triage={"score": score}))
            chunk_ms[name].append(ms)
        with open_source(_config(path)) as source:
            scores["RMS"] = [float(each.samples.std(axis=1).mean()) for each in read_chunks(source)]
        scores["random"] = np.random.default_rng(seed).random(N_CHUNKS).tolist()
        is_routine = any(crash.kind != "crash" for crash in truth.crashes)
        for name, values in scores.items():
            first = best_first(values)[: round(FIRST_SHARE * N_CHUNKS)]
            for chunk, kind in events.items():
                for group in (
                    "all",
                    kind,
                    "among sawteeth or ELMs" if is_routine else "without those",
                ):
                    found[group][name].append(chunk in first)
    groups = "all", *dict.fromkeys(KINDS), "without those", "among sawteeth or ELMs"
    rows = [
        {"events": group, "count": len(found[group]["random"])}
        | {f"{name}_%": 100 * float(np.mean(hits)) for name, hits in found[group].items()}
        for group in groups
        if group in found
    ]
    yield Table("triage", f"Rare events among the first {FIRST_SHARE:.0%} of the chunks", rows)
    costs = [{"score": name, "ms": median(times)} for name, times in chunk_ms.items()]
    yield Table("scoring", "One core's time for a chunk", costs)


def _seconds_to_picture(settings: dict[str, Any], chunk: int, folder: Path, stop: Stop) -> float:
    """Return the time from the roles' start until a chunk is stored, plus that of drawing it."""
    with emulated_link(SLOW_LINK) as (port, emulator):
        transport = {"engine": BUILT_IN_ENGINE, "params": {"Port": port}}
        settings = settings | LIGHT_WORK | {"transport": transport, "storage": {"backend": "local"}}
        port_option = [f"--set=transport.params.Port={emulator.port}"]
        started = time.time()
        with measure(settings, folder, stop, processor_args=port_option) as result:
            stored_at = max(t.start + t.seconds for t in result.run.ledger[chunk].timings)
            drawing_from = time.time()
            window_s = snapshot_of(result.run).span_s([chunk])
            figure = Figure()
            plot(result.run, "spectrogram", figure.subplots(), time_s=window_s)
            figure.savefig(folder / "burst.png")
            return stored_at - started + time.time() - drawing_from


def time_first_picture(folder: Path, n_chunks: int, stop: Stop) -> Iterator[Table]:
    """Yield the time until a weak burst in mid-shot is drawn, with and without triage."""
    n_chunks = max(n_chunks, 20)
    shots = (draw_rare_shot(seed, n_chunks, ("burst",)) for seed in count(1000, 2))
    # A burst in the middle is the usual case without triage.
    truth, (chunk,) = next(s for s in shots if abs(min(s.events) / n_chunks - 0.5) < 0.1)
    write_hard_shot(folder / "shot.h5", truth, report=stop.checking(lambda *_: None))
    source = {"source": {"kind": "kstar_ecei", "path": str(folder / "shot.h5")}}
    rows: list[Row] = []
    for case, settings in ("in order", source), ("triage", source | {"triage": {"send": 0.1}}):
        log.info("measuring the case %s", case)
        seconds = _seconds_to_picture(settings, chunk, folder, stop)
        rows.append(
            {
                "case": case,
                "burst_in_chunk": chunk,
                "s": seconds,
                "share": seconds / (rows[0]["s"] if rows else seconds),
            }
        )
    yield Table("picture", f"The first picture of a burst in {n_chunks} chunks, at 20 MB/s", rows)


def compare_tolerances(folder: Path, n_chunks: int, stop: Stop) -> Iterator[Table]:
    """Yield what each tolerance gains over lossless compression, and how it changes coherence."""
    paths = {"simulate": folder / "plain.h5", "a hard shot": folder / "hard.h5"}
    simulate(paths["simulate"], 10)
    write_hard_shot(paths["a hard shot"], draw_shot(1000, 10))
    rows = [
        {"shot": name, "tolerance": tolerance}
        | measure_rounding(_config(path, transport={"tolerance": tolerance}), stop)
        for name, path in paths.items()
        for tolerance in TOLERANCES
    ]
    yield Table("tolerance", "Rounding against zstd; the change is of all pairs' coherence", rows)


def measure_rounding(config: Config, stop: Stop) -> Row:
    """Return the ratios of compression of a config's source, and the RMS change of coherence."""
    changes = []
    lossless_bytes = 0
    rounding_s = 0.0
    with (
        open_source(config) as source,
        check_source(config, source, stop) as checked,
        closing(Rounder(config, checked.header)) as rounder,
        closing(Compressor(config.placement.generator.compression)) as compressor,
    ):
        timebase = checked.header.timebase
        for exact in read_chunks(source):
            lossless_bytes += compressor.compress(exact, "zstd").samples.nbytes
            started = time.process_time()
            packed = rounder(exact)
            rounding_s += time.process_time() - started
            lossy = compressor.decompress(checked.header, packed)
            assert lossy
            if exact.chunk.n_samples == timebase.longest_chunk:
                before, after = (_coherence(each.samples, config) for each in (exact, lossy))
                changes.append(np.nanmean(np.square(after - before)))
    return {
        "lossless_ratio": rounder.exact_bytes / lossless_bytes,
        "ratio": rounder.exact_bytes / rounder.sent_bytes,
        "gain": lossless_bytes / rounder.sent_bytes,
        "coherence_change": float(np.sqrt(np.mean(changes))),
        "cpu_ms": 1e3 * rounding_s / timebase.n_chunks,
    }


def _coherence(samples: NDArray[Any], config: Config) -> NDArray[Any]:
    return analyze(samples, 1.0, config.stft.nfft, analyses="coherence")["coherence"].to_numpy()


def _config(path: Path, **settings: Any) -> Config:
    return config_from(
        {"source": {"kind": "kstar_ecei", "path": str(path)}, **settings}, path.parent
    )


def _score(config: Config) -> tuple[list[float], float]:
    """Return the scores of a config's source, and the median time of one in ms."""
    scores, seconds = [], []
    with (
        open_source(config) as source,
        closing(open_scorer(config, source.header)) as scorer,
        threadpool_limits(1),
    ):
        for chunk_data in read_chunks(source):
            started = time.perf_counter()
            scores.append(scorer(chunk_data))
            seconds.append(time.perf_counter() - started)
    return np.nan_to_num(scores, nan=-np.inf).tolist(), 1e3 * median(seconds)
