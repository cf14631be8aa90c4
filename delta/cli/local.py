"""The commands that work on this machine alone: `run`, `demo`, `simulate` and `check`."""

import json
from pathlib import Path

import click

from delta.cli.common import (
    command,
    config_options,
    print_table,
    realtime_option,
    require_no_run_id,
    run_id_option,
    slow_option,
    watch_option,
)
from delta.config.loading import ConfigFile
from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.runtime.progress import progress
from delta.runtime.stop import stop_on_signals


@command
@config_options
@watch_option
@run_id_option
@click.option(
    "--ranks",
    type=click.IntRange(1),
    metavar="N",
    help="The processor's MPI ranks. By default, two workers a core and rank 0; 17 at most.",
)
@slow_option
@realtime_option
def run(
    file: ConfigFile,
    watch: bool,
    run_id: str | None,
    ranks: int | None,
    slow: float,
    realtime: bool,
) -> None:
    """Run the whole chain on this machine, and print the run's id."""
    with stop_on_signals() as stop:
        from delta.chain.run import run_chain, watch_chain

        pacing = [f"--slow={slow}"]
        if realtime:
            pacing.append("--realtime")
        if watch:
            require_no_run_id(run_id)
            watch_chain(file, stop, ranks=ranks, pacing=pacing)
            return
        click.echo(run_chain(file, stop, run_id=run_id, ranks=ranks, pacing=pacing))


@command
@click.option(
    "--out", type=Path, default="delta-demo", show_default=True, metavar="DIR", help="The store."
)
def demo(out: Path) -> None:
    """Simulate two shots, run them through the chain, and find their modes."""
    with stop_on_signals() as stop:
        from delta.chain.demo import run_demo

        click.echo("\n".join(run_demo(out, stop)))


@command
@click.argument("file", type=Path)
@click.option(
    "--chunks",
    type=click.IntRange(2),
    default=20,
    show_default=True,
    help="Chunks of 10,000 samples. The first comes before the plasma.",
)
@click.option("--shot", type=click.IntRange(0, 999_999), metavar="N", help="The shot's number.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Seeds the noise and turbulence.")
@click.option(
    "--hard", is_flag=True, help="Let the seed also draw the modes, crashes and broken channels."
)
@click.option(
    "--island",
    metavar="M/N",
    help="Plant this island instead, and also write its equilibrium, coils and D-alpha. With "
    "--hard, the seed draws its size, the plasma's shape, the view and the coils.",
)
def simulate(
    file: Path, chunks: int, shot: int | None, seed: int, hard: bool, island: str | None
) -> None:
    """Write a KSTAR-layout file with known physics."""
    if island is None:
        planted = (_simulate_hard if hard else _simulate_plain)(file, chunks, shot, seed)
    else:
        planted = _simulate_island(file, chunks, shot, seed, island, is_drawn=hard)
    size = format_bytes(file.stat().st_size)
    print_table([("file", f"{file}: {chunks} chunks, {size}"), *planted])


def _simulate_island(
    file: Path, chunks: int, shot: int | None, seed: int, numbers: str, *, is_drawn: bool
) -> list[tuple[str, str]]:
    """Write the files of a shot with an island, and return the rows that describe it."""
    from delta.sources.kstar.island_shots.files import write_island_shot
    from delta.sources.kstar.island_shots.signals import coil_angles
    from delta.sources.kstar.island_shots.surfaces import midplane_R
    from delta.sources.kstar.island_shots.truth import Island, draw_island

    try:
        m, n = map(int, numbers.split("/"))
    except ValueError:
        raise InputError(f"--island cannot be {numbers!r}: write it as in 2/1") from None
    island = draw_island(m, n, seed) if is_drawn else Island(m, n)
    with stop_on_signals() as stop, progress("simulated") as report:
        files = write_island_shot(
            file, chunks, island, shot=shot, seed=seed, report=stop.checking(report)
        )
    R = midplane_R(island, island.radius)
    return [
        ("island", f"{m}/{n} at {island.frequency_hz / 1e3:.3g} kHz and R = {R:.3f} m"),
        ("equilibrium", str(files.equilibrium)),
        ("coils", str(files.mirnov)),
        ("their phi", json.dumps(coil_angles(island))),
        ("D-alpha", str(files.dalpha)),
    ]


def _simulate_hard(file: Path, chunks: int, shot: int | None, seed: int) -> list[tuple[str, str]]:
    """Write a member of the family of hard shots, and return the rows that describe it."""
    from delta.sources.kstar.hard_shots.description import describe
    from delta.sources.kstar.hard_shots.family import draw_shot
    from delta.sources.kstar.hard_shots.plasma import write_hard_shot

    truth = draw_shot(seed, chunks)
    with stop_on_signals() as stop, progress("simulated") as report:
        write_hard_shot(file, truth, shot=shot, report=stop.checking(report))
    return list(describe(truth))


def _simulate_plain(file: Path, chunks: int, shot: int | None, seed: int) -> list[tuple[str, str]]:
    """Write the shot whose physics is always the same, and return the rows that describe it."""
    from delta.sources.kstar import simulator

    physics = simulator.Physics()
    with stop_on_signals() as stop, progress("simulated") as report:
        simulator.simulate(file, chunks, shot=shot, seed=seed, report=stop.checking(report))
    low_khz, high_khz = (hz / 1e3 for hz in physics.triad_hz)
    burst_time = "from {:g} to {:g} s".format(*physics.burst_s)
    return [
        ("mode", f"{physics.mode_hz / 1e3:g} kHz, {physics.mode_wavenumber_per_m:g} rad/m"),
        ("turbulence", f"{physics.turbulence_velocity_m_s:g} m/s upwards"),
        ("sawteeth", f"every {physics.sawtooth_period_s * 1e3:g} ms"),
        ("triad", f"{low_khz:g} + {high_khz:g} kHz, in column {physics.triad_column}"),
        (
            "burst",
            f"{physics.burst_hz / 1e3:g} kHz, {burst_time}, around {physics.burst_channel}",
        ),
        ("bad channels", ", ".join(physics.dead_channels + physics.stuck_channels)),
    ]


@command
@config_options
def check(file: ConfigFile) -> None:
    """Validate a config, and say what a run would store."""
    with stop_on_signals() as stop:
        from delta.chain.check import check_chain, check_diagnostics, check_live_chain

        config = file.load()
        is_live = config.source.is_live
        rows = check_live_chain(config, stop) if is_live else check_chain(config, None, stop)
        print_table(rows + check_diagnostics(file, config, stop))
