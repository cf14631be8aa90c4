"""The `bench` command, which measures speed, memory and how right the physics is."""

import json
from pathlib import Path

import click

from delta.cli.common import command, json_option, print_table

PARTS = (
    *("kernels", "threads", "shapes", "steps", "bicoherence"),
    *("chain", "ranks", "stores", "scale", "live", "adaptive", "physics", "samples"),
    *("link", "compression", "engines", "day", "runs", "checksums", "sources"),
    *("validation", "sensitivity", "islands", "finding"),
    *("triage", "picture", "tolerance", "light", "delay", "receivers"),
)
DEFAULT_PARTS = ("kernels", "threads")


@command
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, "all"]), metavar="[PART]...")
@click.option(
    "--chunks",
    type=click.IntRange(10, 5000),
    default=500,
    show_default=True,
    help="Chunks in a shot.",
)
@click.option(
    "--repeats", type=click.IntRange(1), default=9, show_default=True, help="Timings of each call."
)
@click.option("--dir", "folder", type=Path, default=".", help="A folder on the disk to measure.")
@click.option(
    "--round-trip-ms",
    type=click.FloatRange(0, 2000),
    default=150.0,
    show_default=True,
    help="The emulated link's round trip.",
)
@click.option(
    "--cap-mb-s",
    type=click.FloatRange(1, 1e6),
    help="The emulated link's rate limit; by default none, and 100 for compression.",
)
@click.option(
    "--seeds",
    type=(click.IntRange(0), click.IntRange(1, 10_000)),
    default=(1000, 80),
    show_default=True,
    metavar="FIRST COUNT",
    help="The hard shots to score. Choose thresholds on seeds below 1000 alone.",
)
@json_option
def bench(
    parts: tuple[str, ...],
    chunks: int,
    repeats: int,
    folder: Path,
    round_trip_ms: float,
    cap_mb_s: float | None,
    seeds: tuple[int, int],
    as_json: bool,
) -> None:
    """Measure speed and memory, side by side with the alternatives, and score the physics.

    \b
    kernels      delta.analyze, a NumPy baseline, SciPy, Acoular, the floor (default)
    threads      delta.analyze on 1 to N threads (default)
    shapes       other nfft, 608 channels, a few pairs
    steps        what each preprocessing step adds to a chunk's time
    bicoherence  its kernel, and NumPy
    chain        a shot from a file, through two roles, and through three
    ranks        2 to N ranks, with arrays by shared memory and by MPI
    stores       null, local and mongo, beside the disk's own rate
    checksums    the share of a run's time that they take, with each store
    scale        ten times the chunks, and ten times the pairs
    live         what delta.open_stream costs a simulation that makes 12 MB/s
    adaptive     the time and space that `when` saves on a shot with one burst
    physics      maps and images from a stored shot
    samples      what keeping the samples costs, questions about them, and reanalyze
    link         one hop through an emulated long link, beside plain TCP
    compression  each codec's ratio and gain, on a capped link and on loopback
    engines      each engine's time to solution and memory
    day          30 shots with --watch: the time to a first result, and what piles up
    runs         listing 1,000 runs, and finding them by mode and event
    sources      each file format beside its library, and MDSplus beside a bare client
    validation   modes, events, bad channels and error bars, scored on hard shots
    sensitivity  how weak a mode or a crash can be, and still be found
    islands      the fitted m and n of simulated islands
    finding      the time to find the modes and events of a long, busy shot
    triage       how many rare events each score sends first, and what scoring costs
    picture      the time to the first picture of a burst through a slow link
    tolerance    what rounding gains over lossless compression, and does to coherence
    light        between_shots.yaml over each engine and into each store
    delay        the start of a run, and the wait for the report after a shot at its true pace
    receivers    each receiver's CPU time, with 1, 2 and 4 of them
    all          all of these, which takes 30 to 80 minutes on two cores
    """
    from delta.bench.suite import run_parts

    if "all" in parts:
        parts = PARTS
    first_seed, n_seeds = seeds
    tables = run_parts(
        parts or DEFAULT_PARTS,
        folder.absolute(),
        chunks,
        repeats,
        round_trip_ms,
        cap_mb_s,
        range(first_seed, first_seed + n_seeds),
    )
    if as_json:
        click.echo(json.dumps({table.key: table.rows for table in tables}, indent=2))
        return
    for table in tables:
        click.echo(f"{table.title}\n")
        print_table(table.cells())
        click.echo()
