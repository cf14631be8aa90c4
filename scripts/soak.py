"""Streams shot after shot under seeded, mixed faults, and checks every run.

scripts/run python scripts/soak.py --faults 1000 --jobs 3

Each round has a seed, from which its deployment and its faults follow. The exit status is 1 if any
round has broken a promise, and such a round leaves its logs.
"""

import itertools
import json
import multiprocessing
import os
import re
import resource
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from functools import cache
from pathlib import Path

import click

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests/support/gate_hooks")]

from delta.bench.isolated import is_isolated, isolation_prefix  # noqa: E402
from tests.support.soak.checker import read_arrays  # noqa: E402
from tests.support.soak.plan import draw_plan  # noqa: E402
from tests.support.soak.rounds import Outcome, play_round  # noqa: E402
from tests.support.soak.shot import undisturbed_run  # noqa: E402

MAX_PROBLEMS_SHOWN = 5


@cache
def undisturbed_arrays(has_filter: bool) -> dict:
    """Return all arrays of the undisturbed run."""
    with tempfile.TemporaryDirectory(prefix="delta-soak-") as folder:
        os.environ["DELTA_TEST_GATE"] = folder  # This gate is open.
        with undisturbed_run(Path(folder, "calm"), has_filter):
            return read_arrays(Path(folder, "calm/runs"), "run")


def play(seed: int) -> Outcome:
    """Play the round with this seed, and report on it."""
    plan = draw_plan(seed)
    folder = Path(tempfile.mkdtemp(prefix=f"delta-soak-{seed}-"))
    started = time.monotonic()
    try:
        outcome = play_round(plan, folder, undisturbed_arrays(plan.setup.has_filter))
    except Exception:  # noqa: BLE001  (the other rounds go on)
        outcome = Outcome(plan, problems=[traceback.format_exc()])
    lines = [
        f"seed {seed} ({', '.join(plan.setup.features)}): {len(outcome.faults)} faults in "
        f"{time.monotonic() - started:.0f} s, chunks lacking at each check: {outcome.n_lacking}"
    ]
    if outcome.problems:
        lines += outcome.problems[:MAX_PROBLEMS_SHOWN]
        lines.append(f"FAILED with {len(outcome.problems)} problems: see {folder}/commands.txt")
        (folder / "problems.txt").write_text("\n".join(outcome.problems))
    else:
        shutil.rmtree(folder)
    click.echo("\n  ".join(lines), err=True)
    return outcome


def play_until(n_faults: int, first_seed: int, n_jobs: int) -> list[Outcome]:
    """Play rounds with consecutive seeds, several at once, until so many faults have struck."""
    outcomes: list[Outcome] = []
    seeds = itertools.count(first_seed)
    playing = {}  # It has each round's future, and its number of faults.
    with ProcessPoolExecutor(n_jobs, multiprocessing.get_context("fork")) as pool:
        while True:
            # A failed round counts in full, so that the test ends even if every round fails.
            n_struck = sum(len(o.plan.faults if o.problems else o.faults) for o in outcomes)
            while len(playing) < n_jobs and n_struck + sum(playing.values()) < n_faults:
                seed = next(seeds)
                playing[pool.submit(play, seed)] = len(draw_plan(seed).faults)
            if not playing:
                return outcomes
            for future in wait(playing, return_when=FIRST_COMPLETED).done:
                outcomes.append(future.result())
                del playing[future]


def summarise(outcomes: list[Outcome]) -> dict[str, object]:
    """Return the figures of all rounds."""
    faults = [fault for outcome in outcomes for fault in outcome.faults]
    passed = [outcome for outcome in outcomes if not outcome.problems]
    features = Counter(name for outcome in outcomes for name in outcome.plan.setup.features)
    kinds = Counter(f"{fault.kind}: {fault.target}" for fault, _ in faults)
    # Paths, addresses and remedies are left out, so that equal causes are counted together.
    detail = re.compile(r"^/\S+/| (/\S+|on \S+ at .*)|: (put|mend) .*|(?<=sender) [AB]\b")
    reasons = Counter(detail.sub("", reason) for outcome in passed for reason in outcome.reasons)
    return {
        "rounds": len(outcomes),
        "rounds_with": dict(sorted(features.items())),
        "faults": len(faults),
        "faults_with_chunks_in_flight": sum(is_in_flight for _, is_in_flight in faults),
        "faults_by_kind": dict(sorted(kinds.items())),
        "identical_after_the_shot": sum(o.is_complete and len(o.n_lacking) == 1 for o in passed),
        "identical_after_a_resume": sum(o.is_complete and len(o.n_lacking) > 1 for o in passed),
        "live_runs_with_named_losses": sum(not outcome.is_complete for outcome in passed),
        "chunks_named_after_the_shot": dict(reasons.most_common()),
        "chunks_named_in_the_end": sum(outcome.n_lacking[-1] for outcome in passed),
        "failed_seeds": sorted(outcome.plan.seed for outcome in outcomes if outcome.problems),
    }


@click.command(help=__doc__)
@click.option("--faults", default=1000, show_default=True, help="Stop after this many faults.")
@click.option("--seed", default=0, help="The first round's seed. Each later one has the next.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="Play this many rounds at once.")
@click.option("--plan", is_flag=True, help="Only print the plan of the first round.")
def main(faults: int, seed: int, jobs: int, plan: bool) -> None:
    """Play rounds until enough faults have struck, and print the figures."""
    if plan:
        drawn = draw_plan(seed)
        click.echo("\n".join(map(str, [drawn.setup, *drawn.faults])))
        return
    # Each process would otherwise spin at its start, in OpenBLAS's idle threads and in UCX's hooks.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("UCX_MEM_EVENTS", "no")
    if not is_isolated() and (isolation := isolation_prefix()):  # SST listens everywhere.
        os.execv(isolation[0], [*isolation, sys.executable, *sys.argv])
    started = time.monotonic()
    figures = summarise(play_until(faults, seed, jobs))
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    figures["minutes"] = round((time.monotonic() - started) / 60, 1)
    figures["cpu_minutes"] = round((usage.ru_utime + usage.ru_stime) / 60, 1)
    click.echo(json.dumps(figures, indent=2))
    sys.exit(bool(figures["failed_seeds"]))


if __name__ == "__main__":
    main()
