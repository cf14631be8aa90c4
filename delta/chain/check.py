"""Everything that the three roles would refuse, checked in one place and without connecting."""

from contextlib import closing

from delta.analysis.shot import ShotPlan, check_store, plan_shot
from delta.config.settings import Config, Hop, hops
from delta.progress import format_bytes
from delta.sources import open_source
from delta.spectral.card import require_gpu
from delta.stop import Stop
from delta.storage import store_for
from delta.transport import open_receiver


def check_chain(config: Config, run_id: str | None, stop: Stop) -> list[tuple[str, str]]:
    """Returns what a run would do, as labelled lines."""
    with open_source(config) as source:
        shot = plan_shot(config, source.header)
        source.probe()
    with closing(store_for(config.storage)) as store:
        check_store(store, run_id)
        shot.require_room(store)
        free = store.free_bytes()
    if config.device == "gpu":
        require_gpu()
    for hop in {hop.engine: hop for hop in reversed(hops(config))}.values():
        require_engine(hop, stop)

    room = f" into {store}" + ("" if free is None else f", which has {format_bytes(free)} free")
    return [
        *_describe(shot),
        *((hop.key, str(hop)) for hop in hops(config)),
        (
            "results",
            format_bytes(shot.result_bytes) + (room if store.keeps_arrays else ", discarded"),
        ),
    ]


def require_engine(hop: Hop, stop: Stop) -> None:
    with open_receiver(hop, stop, None):
        pass


def _describe(shot: ShotPlan) -> list[tuple[str, str]]:
    header, timebase = shot.header, shot.header.timebase
    start_s, end_s = timebase.spans[0].start_s, timebase.spans[-1].end_s(timebase.fs)
    n_short = timebase.n_chunks - shot.n_analysed
    lines = [
        (
            "source",
            f"{header.source}: {len(header.channels)} channels at {timebase.fs / 1e3:g} kHz, "
            f"{start_s:g} to {end_s:g} s",
        ),
        (
            "chunks",
            f"{timebase.n_chunks} of {timebase.longest_chunk} samples and {max(shot.segments)} "
            f"segments" + (f"; {n_short} too short to analyse" if n_short else ""),
        ),
    ]
    for output in shot.plan.outputs:
        columns = "lags" if output.axis.name == "lag" else "frequencies"
        size = f"{output.shape[0]} {output.over}s x {output.shape[1]} {columns}"
        lines.append((output.name, f"{size}, {format_bytes(output.nbytes)} a chunk"))
    return lines
