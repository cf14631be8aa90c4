"""Streams shot after shot through three roles under random faults, and checks every result.

scripts/run python scripts/soak.py --faults 200
"""

import itertools
import json
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from delta.bench.isolated import is_isolated, isolation_prefix
from tests.support.processes import Launcher
from tests.support.storm import Chain

N_CHUNKS = 150
SLOW_S = 0.15
DATAMAN = ("DataMan", "DataMan")
# The store, each hop's engine, whether there is a secret, and the hops' other settings.
Setup = tuple[str, tuple[str, str], bool, dict[str, object]]
SETUPS: list[Setup] = [
    ("local", DATAMAN, False, {}),
    ("gridfs", DATAMAN, True, {"streams": 2, "compression": "zstd"}),
    ("files", DATAMAN, False, {"compression": "auto"}),
    ("local", ("BP5", "DataMan"), True, {"compression": "lz4"}),
    ("gridfs", ("DataMan", "BP4"), False, {}),
    ("local", ("HDF5", "HDF5"), False, {"delete_stored": True}),
]
if is_isolated():
    SETUPS.append(("local", ("SST", "SST"), True, {}))


def run_shot(folder: Path, seed: int, setup: Setup) -> Chain:
    """Stream one shot under random faults, check it, and return its chain."""
    store, engines, has_secret, hop_settings = setup
    launch = Launcher(folder)
    if has_secret:
        launch.environment["DELTA_SECRET"] = secrets.token_hex(16)
    try:
        with Chain(
            launch,
            seed,
            n_chunks=N_CHUNKS,
            slow_s=SLOW_S,
            store=store,
            engines=engines,
            **hop_settings,
        ) as chain:
            while not chain.has_ended:
                chain.strike(*chain.random.choice(chain.possible_faults()))
                # The other faults strike while the chain is still recovering, or starting.
                if chain.random.random() < 0.6:
                    chain.await_progress()
                time.sleep(chain.random.uniform(0, 0.7))
            chain.finish()
    finally:
        launch.end_all()
    return chain


@click.command(help=__doc__)
@click.option("--faults", default=200, show_default=True, help="Stop after this many faults.")
@click.option("--seed", default=0, help="The first shot's seed. Each later one has the next.")
def main(faults: int, seed: int) -> None:
    """Run shots until enough faults have struck, and print a summary."""
    if not is_isolated() and (isolation := isolation_prefix()):  # SST listens everywhere.
        os.execv(isolation[0], [*isolation, sys.executable, *sys.argv])
    started = time.monotonic()
    fault_counts = Counter[str]()
    n_idle_senders = 0
    for n_shots in itertools.count(1):
        folder = Path(tempfile.mkdtemp(prefix="delta-soak-"))
        number = seed + n_shots - 1
        setup = SETUPS[number % len(SETUPS)]
        click.echo(f"seed {number}: {setup}; a failure leaves its logs in {folder}", err=True)
        chain = run_shot(folder, number, setup)
        shutil.rmtree(folder)
        fault_counts += chain.faults
        n_idle_senders += len(chain.idle_senders)
        if fault_counts.total() >= faults:
            break
    result = {
        "shots": n_shots,
        "chunks_stored_once": n_shots * N_CHUNKS,
        "faults": fault_counts.total(),
        "by_kind": dict(fault_counts.most_common()),
        "senders_restarted_after_their_run_was_complete": n_idle_senders,
        "minutes": round((time.monotonic() - started) / 60, 1),
    }
    click.echo(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
