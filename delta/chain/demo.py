"""The `demo` command: simulates two shots, streams them, and finds what was planted."""

import json
import logging
import shlex
import tempfile
from pathlib import Path
from typing import Any

from delta.chain.run import run_chain
from delta.config.loading import ConfigFile
from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.results.run import Run, open_run, snapshot_of
from delta.runtime.files import atomic_output, require_writable_folder
from delta.runtime.progress import progress
from delta.runtime.stop import Stop
from delta.sources.kstar.island_shots.files import ISLAND_SHOT, diagnostics_of, write_island_shot
from delta.sources.kstar.island_shots.truth import Island
from delta.sources.kstar.simulator import DEFAULT_SHOT, Physics, simulate
from delta.storage.ledger import format_counts
from delta.view.context import ViewContext, ViewOptions
from delta.view.image_files import encode_figure
from delta.view.matplotlib_figure import draw_figure
from delta.view.mode_structure import mode_structure
from delta.view.report import write_report

log = logging.getLogger(__name__)

N_CHUNKS = 20
N_ISLAND_CHUNKS = 6
PICTURE_DPI = 110
BAND_HZ = [0, 60e3]
MAX_LAG_S = 32e-6
# These two channels are vertical neighbours, where the mode is strongest.
REF_CHANNEL = "1204"
CMP_CHANNEL = "1304"
TURBULENCE_BAND_HZ = 25e3, 70e3


def run_demo(out: Path, stop: Stop) -> list[str]:
    """Run the demo into the store `out`. Return lines that say what was found, and where it is."""
    if "{shot" in str(out):
        raise InputError("--out cannot have {shot}: choose a plain name")
    require_writable_folder(out.absolute(), "--out")
    with tempfile.TemporaryDirectory(prefix="delta-demo-") as scratch:
        source = Path(scratch, f"ECEI.{DEFAULT_SHOT:06d}.GT.h5")
        # This comes first, so that the other shot is the store's latest run.
        island_id = _run_island_shot(Path(scratch), out, stop)
        config_path = Path(scratch, "demo.json")
        config_path.write_text(json.dumps(_demo_config(source, out)))
        log.info("simulating %d chunks of shot %d", N_CHUNKS, DEFAULT_SHOT)
        with progress("simulated") as report:
            simulate(source, N_CHUNKS, report=stop.checking(report))
        run_id = run_chain(ConfigFile(config_path), stop)

    run = open_run(out, run_id)
    report_file = out / f"{run.id}.html"
    with progress("drawn", unit=None) as report:
        context = ViewContext(snapshot_of(run), ViewOptions())
        write_report(context, report_file, stop.checking(report))
    nbytes = sum(run[name].nbytes for name in run)
    is_bad = run.channels.bad.isel(time=-1)
    return [
        f"Run {run.id} is {run.status}: {format_counts(run.counts)}.",
        f"{', '.join(run)}: {run['coherence'].sizes['pair']} pairs, {format_bytes(nbytes)}.",
        *_describe_physics(run),
        f"Bad channels: {', '.join(is_bad.channel[is_bad].values)}.",
        f"The results are in {out / run.id}. In Python:",
        f"    delta.open_run({str(out)!r}).pair('coherence', {REF_CHANNEL!r}, {CMP_CHANNEL!r})",
        f"To explore them in a browser: python -m delta serve {shlex.quote(str(out))}",
        f"The report is {report_file}",
        *_draw_island(open_run(out, island_id), out / f"{island_id}.png"),
    ]


def _run_island_shot(scratch: Path, out: Path, stop: Stop) -> str:
    """Stream ECEI, coils and D-alpha of a shot with an island, and return the ECEI run's id."""
    island = Island()
    log.info("simulating %d chunks of shot %d, with an island", N_ISLAND_CHUNKS, ISLAND_SHOT)
    files = write_island_shot(scratch / f"ECEI.{ISLAND_SHOT:06d}.GT.h5", N_ISLAND_CHUNKS, island)
    config = {
        "shot": ISLAND_SHOT,
        "source": {"kind": "kstar_ecei", "path": str(files.ecei)},
        "analysis": [{"kind": "coherence", "pairs": "vertical"}],
        "equilibrium": str(files.equilibrium),
        "diagnostics": diagnostics_of(files, island),
        "storage": {"backend": "local", "path": str(out.absolute())},
    }
    config_path = scratch / "island.json"
    config_path.write_text(json.dumps(config))
    return run_chain(ConfigFile(config_path), stop, ranks=2)


def _draw_island(run: Run, path: Path) -> list[str]:
    """Write the picture of a run's island, and return lines that name it."""
    panel = mode_structure(ViewContext(snapshot_of(run), ViewOptions()))
    with atomic_output(path) as partial:
        partial.write_bytes(encode_figure(draw_figure([panel]), "png", PICTURE_DPI))
    planted = Island()
    return [
        f"Run {run.id} has coils, D-alpha and an equilibrium too: {panel.title} "
        f"(planted: {planted.m}/{planted.n} at {planted.frequency_hz / 1e3:g} kHz).",
        f"Its picture is {path}",
    ]


def _demo_config(source: Path, out: Path) -> dict[str, Any]:
    """Return a config with a middleman, which analyses all pairs and also keeps the signal."""
    spectra = ("cross_power", "coherence", "cross_phase")
    return {
        "shot": DEFAULT_SHOT,
        "source": {"kind": "kstar_ecei", "path": source.name},
        "relay": {},
        "analysis": [
            *({"kind": kind, "band_hz": BAND_HZ} for kind in spectra),
            {"kind": "cross_correlation", "max_lag_s": MAX_LAG_S},
            {"kind": "signal", "decimate": 10},
        ],
        "storage": {"backend": "local", "path": str(out.absolute())},
    }


def _describe_physics(run: Run) -> list[str]:
    """Return lines that compare the run's modes and flow with what the simulator has put in."""
    planted = Physics()
    modes = run.modes()
    main_mode, *other_modes = (modes.isel(mode=i) for i in range(modes.sizes["mode"]))
    mode_hz = main_mode.frequency.item()
    pair = run.average(ref=REF_CHANNEL, cmp=CMP_CHANNEL).sel(frequency=mode_hz, method="nearest")
    speed = run.velocity_map(band_hz=TURBULENCE_BAND_HZ).velocity.median().item()
    return [
        f"Mode frequency: {mode_hz / 1e3:.2f} kHz (planted: {planted.mode_hz / 1e3:.2f} kHz); "
        f"from {REF_CHANNEL} to {CMP_CHANNEL}, coherence {pair.coherence.item():.3f} and phase "
        f"{pair.cross_phase.item():+.3f} rad.",
        *(
            f"Also {mode.frequency.item() / 1e3:.1f} kHz, from {mode.start.item():.2f} to "
            f"{mode.end.item():.2f} s, strongest in {mode.channel.item()}."
            for mode in other_modes
        ),
        f"The turbulence moves up at {speed:.0f} m/s "
        f"(planted: {planted.turbulence_velocity_m_s:.0f} m/s).",
    ]
