"""The parts `validation` and `sensitivity` of `bench`, which score Delta on many hard shots."""

import logging
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from delta.bench.hard_runs import hard_run
from delta.bench.table import Row, Table
from delta.bench.validation.channels import judge_channels
from delta.bench.validation.estimates import Deviations, estimate_all, estimate_mean_elm
from delta.bench.validation.events import judge_events, listed_events
from delta.bench.validation.modes import judge_modes, listed_modes
from delta.bench.validation.verdicts import Verdict
from delta.results.run import Run
from delta.runtime.stop import Stop
from delta.sources.kstar.hard_shots.family import draw_shot
from delta.sources.kstar.hard_shots.truth import HardShot

log = logging.getLogger(__name__)

SCAN_AMPLITUDES = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032)
SCAN_SHOTS = 12


@dataclass(frozen=True)
class ShotScore:
    """One shot's verdicts, under "modes", "events" and "channels", and its estimates."""

    truth: HardShot
    verdicts: dict[str, list[Verdict]]
    deviations: list[Deviations]


def validate(folder: Path, seeds: range, stop: Stop) -> Iterator[Table]:
    """Yield tables of what is found in the shots of these seeds, and of how well it is measured."""
    scores = []
    for seed in seeds:
        stop.check()
        log.info("scoring seed %d", seed)
        scores.append(score_shot(draw_shot(seed), folder))
    yield from tabulate(scores)


def score_shot(truth: HardShot, folder: Path) -> ShotScore:
    """Simulate, store and score a shot. Nothing is left in `folder`."""
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        hard_run(truth, Path(scratch)) as run,
    ):
        deviations = list(estimate_all(run, truth))
        if truth.is_quiet:
            deviations.append(estimate_mean_elm(truth, Path(scratch)))
        return ShotScore(truth, judge_run(run, truth), deviations)


def judge_run(run: Run, truth: HardShot) -> dict[str, list[Verdict]]:
    """Return the verdicts on what a run lists, under "modes", "events" and "channels"."""
    return {
        "modes": list(judge_modes(truth, list(listed_modes(run)))),
        "events": list(judge_events(truth, listed_events(run))),
        "channels": list(judge_channels(truth, run.ledger)),
    }


def tabulate(scores: list[ShotScore]) -> Iterator[Table]:
    """Yield the tables of `validate`."""
    yield Table("mistakes", "Every miss and every false alarm", list(_mistakes(scores)))
    title = f"Planted features in {len(scores)} shots, from seed {scores[0].truth.seed}"
    yield Table("found", title, list(_found(scores)))
    title = "False alarms: spurious where nothing is planted, wrong where it is badly described"
    yield Table("false_alarms", title, list(_false_alarms(scores)))
    yield Table("errors", "Absolute errors of what is found", list(_errors(scores)))
    title = "Estimates by their distance from the truth in error bars, of those that are not NaN"
    yield Table("error_bars", title, list(_coverage(scores)))


def _verdicts(scores: Iterable[ShotScore], *lists: str) -> list[Verdict]:
    return [verdict for score in scores for name in lists for verdict in score.verdicts[name]]


def _planted_and_found(verdicts: list[Verdict]) -> dict[str, tuple[int, int]]:
    """Return, for each kind, how many were planted and how many of those were found."""
    planted = Counter(each.kind for each in verdicts if each.outcome in ("found", "missed"))
    found = Counter(each.kind for each in verdicts if each.outcome == "found")
    return {kind: (planted[kind], found[kind]) for kind in sorted(planted)}


def _mistakes(scores: list[ShotScore]) -> Iterator[Row]:
    for score in scores:
        for each in _verdicts([score], *score.verdicts):
            if each.outcome != "found":
                yield {
                    "seed": score.truth.seed,
                    "outcome": each.outcome,
                    "kind": each.kind,
                    "what": each.what,
                }


def _found(scores: list[ShotScore]) -> Iterator[Row]:
    for name in scores[0].verdicts:
        counts = _planted_and_found(_verdicts(scores, name))
        if counts:
            counts[f"all {name}"] = tuple(np.sum(list(counts.values()), axis=0).tolist())
        for kind, (planted, found) in counts.items():
            yield {"kind": kind, "planted": planted, "found": found, "%": 100 * found / planted}


def _false_alarms(scores: list[ShotScore]) -> Iterator[Row]:
    for is_quiet, shots in ((True, "quiet"), (False, "busy")):
        chosen = [score for score in scores if score.truth.is_quiet == is_quiet]
        for name in chosen[0].verdicts if chosen else ():
            outcomes = Counter(each.outcome for each in _verdicts(chosen, name))
            yield {
                "among": f"{name} of {shots} shots",
                "shots": len(chosen),
                "spurious": outcomes["spurious"],
                "wrong": outcomes["wrong"],
                "per_shot": (outcomes["spurious"] + outcomes["wrong"]) / len(chosen),
            }


def _errors(scores: list[ShotScore]) -> Iterator[Row]:
    errors = defaultdict(list)
    for verdict in _verdicts(scores, "modes", "events"):
        for name, error in verdict.errors.items():
            errors[name].append(abs(error))
    for name, values in sorted(errors.items()):
        median, most, worst = np.percentile(values, (50, 95, 100)).tolist()
        yield {"error": name, "n": len(values), "median": median, "95_%": most, "worst": worst}


def _coverage(scores: list[ShotScore]) -> Iterator[Row]:
    by_quantity = defaultdict(list)
    for score in scores:
        for each in score.deviations:
            by_quantity[each.quantity].append(each.sigmas)
    for quantity, parts in sorted(by_quantity.items()):
        sigmas = np.abs(np.concatenate(parts))
        given = sigmas[~np.isnan(sigmas)]
        row: Row = {"estimate": quantity, "n": len(sigmas), "NaN_%": _percent(np.isnan(sigmas))}
        yield row | {
            "within_1_%": _percent(given <= 1),
            "within_2_%": _percent(given <= 2),
            "beyond_4_%": _percent(given > 4),
        }


def _percent(is_so: NDArray[np.bool_]) -> float | None:
    return 100 * float(is_so.mean()) if is_so.size else None


def scan_amplitudes(folder: Path, seeds: range, stop: Stop) -> Iterator[Table]:
    """Yield a table of the share that is found, when all of a shot's features have one size."""
    busy = (truth for truth in map(draw_shot, seeds) if not truth.is_quiet)
    shots = list(islice(busy, SCAN_SHOTS))
    rows: dict[str, Row] = {}
    for amplitude in SCAN_AMPLITUDES:
        log.info("scoring features of %.1f %%", 100 * amplitude)
        verdicts = []
        for shot in shots:
            stop.check()
            truth = with_amplitude(shot, amplitude)
            with (
                tempfile.TemporaryDirectory(dir=folder) as scratch,
                hard_run(truth, Path(scratch)) as run,
            ):
                judged = judge_run(run, truth)
            verdicts += judged["modes"] + judged["events"]
        for kind, (planted, found) in _planted_and_found(verdicts).items():
            if kind != "pickup":
                row = rows.setdefault(kind, {"kind": kind, "planted": planted})
                row[f"{100 * amplitude:g}_%"] = 100 * found / planted
    title = f"The % found in {len(shots)} shots, by the peak dT/T that every feature is given"
    yield Table("sensitivity", title, list(rows.values()))


def with_amplitude(truth: HardShot, amplitude: float) -> HardShot:
    """Return the shot with this peak for every mode and crash, and without harmonics."""
    return replace(
        truth,
        modes=tuple(replace(mode, amplitude=amplitude, harmonics=()) for mode in truth.modes),
        crashes=tuple(replace(crash, size=amplitude) for crash in truth.crashes),
    )
