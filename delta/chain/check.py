"""Everything that the three roles would refuse, checked in one place and without connecting."""

from collections.abc import Iterator
from contextlib import closing

from delta.analysis.resume import find_run_to_resume, require_same_source, wait_until_free
from delta.analysis.shot_plan import ShotPlan, check_config, plan_shot
from delta.config.hop_settings import HopSettings
from delta.config.hops import Hop, hops
from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.model.formatting import format_bytes
from delta.model.messages import Header
from delta.runtime.stop import Stop
from delta.sources.joined_header import read_source_header
from delta.spectral.gpu import require_gpu
from delta.storage import store_for
from delta.transport.addresses import require_secret
from delta.transport.endpoints import open_receiver

PLURALS = {dim: f"{dim}s" for dim in ("pair", "channel", "lag", "sample", "wavenumber")} | {
    "frequency": "frequencies"
}


def check_chain(config: Config, run_id: str | None, stop: Stop) -> list[tuple[str, str]]:
    """Returns what a run would do, as labelled lines."""
    header = read_source_header(config)
    shot = plan_shot(config, header)
    with closing(store_for(config.storage)) as store:
        stored = set()
        if record := find_run_to_resume(store, run_id, config):
            require_same_source(record, header)
            wait_until_free(store, record.run_id, stop)
            stored = {e.chunk for e in store.entries(record.run_id) if e.fate == "stored"}
        shot.require_room(store, stored)
        free = store.free_bytes()
    if config.device == "gpu":
        require_gpu()
    hop_lines = _check_hops(config, header, stop)

    room = f" into {store}" + ("" if free is None else f", which has {format_bytes(free)} free")
    return [
        *_describe(shot),
        *hop_lines,
        (
            "results",
            shot.size_in_words() + (room if store.keeps_arrays else ", discarded"),
        ),
    ]


def check_live_chain(config: Config, stop: Stop) -> list[tuple[str, str]]:
    """Without a producer there are no channels to hold the analyses against."""
    check_config(config)
    with closing(store_for(config.storage)) as store:
        store.require_writable()
    source = f"live, in chunks of {config.source.chunk_size}; open_stream checks the analyses"
    return [("source", source), *_check_hops(config, None, stop), ("results", f"into {store}")]


def _check_hops(config: Config, header: Header | None, stop: Stop) -> list[tuple[str, str]]:
    lines: list[tuple[str, str]] = []
    for sender, hop in ((own.sender, hop) for own in sender_configs(config) for hop in hops(own)):
        is_sealed = hop.spec.has_control_connection and require_secret(hop)
        with open_receiver(hop, stop, None) as receiver:
            if header and hop.spec.has_header:
                receiver.require_archivable(header.parts[sender] if sender else header)
        traits = [str(hop), *_traits(hop), *["encrypted"] * bool(is_sealed)]
        lines.append((f"{hop.key} {sender}" if sender else hop.key, ", ".join(traits)))
    return lines


def _traits(hop: Hop) -> Iterator[str]:
    settings = hop.settings
    if hop.is_network and hop.min_streams > 1:
        yield f"{hop.min_streams} streams on the ports up to {hop.ports()[-1]}"
    if settings.compression != "none":
        yield f"compression {settings.compression}"
    if hop.spec.listens_everywhere:
        yield "listening on every interface"
    if hop.spec.can_delete_stored and settings.delete_stored:
        yield "deleted once stored"


def require_dataman(stop: Stop) -> None:
    open_receiver(Hop("transport", HopSettings()), stop, None).close()


def _describe(shot: ShotPlan) -> list[tuple[str, str]]:
    header, timebase = shot.header, shot.header.timebase
    start_s, end_s = timebase.spans[0].start_s, timebase.spans[-1].end_s(timebase.fs)
    n_short = sum(map(shot.is_too_short, timebase.chunks()))
    lines = [
        (
            "source",
            f"{header.source}: {len(header.channels)} channels at {timebase.fs / 1e3:g} kHz, "
            f"{start_s:g} to {end_s:g} s",
        ),
        (
            "chunks",
            f"{timebase.n_chunks} of {timebase.longest_chunk} samples and "
            f"{shot.segmenting.count(timebase.longest_chunk)} segments"
            + (f"; {n_short} too short to analyse" if n_short else ""),
        ),
    ]
    if shot.preprocessing.steps or shot.margin:
        rate = f"{shot.summary.signal_info.fs / 1e3:g} kHz"
        lines.append(("preprocess", f"to {rate}, with {shot.margin} samples on either side"))
    for output in shot.plan.outputs:
        sizes = zip(output.shape, output.dims, strict=True)
        size = " x ".join(f"{n} {PLURALS.get(dim, dim)}" for n, dim in sizes) or "one number"
        when = " at most" if shot.conditions[output.name] else ""
        lines.append((output.name, f"{size}, {format_bytes(output.nbytes)} a chunk{when}"))
    nbytes = sum(output.nbytes for output in shot.summary.outputs)
    return [*lines, ("summary", f"nfft {shot.summary.stft.nfft}, {format_bytes(nbytes)} a chunk")]
