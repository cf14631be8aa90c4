"""The `check` command: makes the checks of all three roles in one place, without connecting."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from delta.analysis.resume import find_run_to_resume, require_same_source, wait_until_free
from delta.analysis.shot_plan import ShotPlan, check_config, plan_shot
from delta.chain.diagnostics import files_of, of_diagnostic
from delta.config.hops import Hop, hops
from delta.config.loading import ConfigFile
from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.errors import DeltaError
from delta.model.formatting import format_bytes
from delta.model.messages import Header
from delta.model.output import Output
from delta.processor.multi_receiver.shares import require_shareable
from delta.runtime.stop import Stop
from delta.sources.joined_header import read_source_header, scan_source_header
from delta.spectral.gpu import require_gpu
from delta.storage import store_for
from delta.storage.record import Record
from delta.storage.samples import sample_bytes, samples_to_keep
from delta.transport.addresses import require_secret
from delta.transport.endpoints import open_receiver

# A row of the command's output has a label and a text.
Row = tuple[str, str]

DIMENSION_PLURALS = {
    "pair": "pairs",
    "channel": "channels",
    "lag": "lags",
    "sample": "samples",
    "wavenumber": "wavenumbers",
    "frequency": "frequencies",
}


def check_chain(config: Config, run_id: str | None, stop: Stop) -> list[Row]:
    """Raise the error that any role would raise at its start, or else describe the run in rows.

    If `run_id` names a run in the store, this also checks that the run can be resumed.
    """
    header = read_source_header(config, stop)
    shot_plan = plan_shot(config, header)
    with closing(store_for(config.storage)) as store:
        require_shareable(config, store, needs_number=False)
        entries = []
        if record := find_run_to_resume(store, run_id, config):
            require_same_source(store, record, scan_source_header(config, stop))
            wait_until_free(store, record.run_id, stop)
            entries = store.entries(record.run_id)
        samples = samples_to_keep(header, shot_plan.outputs, config.storage, record)
        shot_plan.require_room(store, samples, entries)
        free = store.free_bytes()
    if config.device == "gpu":
        require_gpu()
    hop_rows = _check_hops(config, header, stop)

    results = shot_plan.size_in_words()
    if not store.keeps_arrays:
        results += ", discarded"
    elif free is None:
        results += f" into {store}"
    else:
        results += f" into {store}, which has {format_bytes(free)} free"
    kept = _describe_samples(header, samples, record)
    rows = [*_describe_plan(shot_plan), *_check_equilibrium(config, header), *hop_rows]
    rows += _check_triage(config, header)
    return [*rows, ("samples", kept), ("results", results)]


def check_live_chain(config: Config, stop: Stop) -> list[Row]:
    """Check and describe a config with a live source, as far as that is possible without a stream.

    Only the producer knows the channels, so the analyses cannot be checked against them.
    """
    check_config(config)
    with closing(store_for(config.storage)) as store:
        store.require_writable()
    source = f"live, in chunks of {config.source.chunk_size}; open_stream checks the analyses"
    return [
        ("source", source),
        *_check_hops(config, None, stop),
        ("samples", "kept" if config.storage.keeps_samples else "not kept"),
        ("results", f"into {store}"),
    ]


def check_diagnostics(file: ConfigFile, config: Config, stop: Stop) -> list[Row]:
    """Check each of a config's further `diagnostics`, and return the rows about its source."""
    rows = []
    for name, other in files_of(file, config).items():
        try:
            own = check_chain(other.load(), None, stop)
        except DeltaError as error:
            raise of_diagnostic(name, error) from None
        rows += [(name, text) for label, text in own if label in ("source", "read as", "remark")]
    return rows


def _check_equilibrium(config: Config, header: Header) -> list[Row]:
    """Return a row about the config's equilibrium. It may come later, so nothing is refused."""
    if not config.equilibrium:
        return []
    from delta.physics.equilibrium.series import describe
    from delta.results.open_equilibrium import read_equilibrium

    try:
        return [("equilibrium", describe(read_equilibrium(config.equilibrium, header.shot)))]
    except DeltaError as error:
        return [("equilibrium", f"none so far, since {error}")]


def _check_triage(config: Config, header: Header) -> list[Row]:
    """Check that the config's score suits the source, and return a row about it."""
    if not config.triage:
        return []
    from delta.triage.ranking import open_scorer

    with closing(open_scorer(config, header)) as scorer:
        n_chunks = header.timebase.n_chunks
        share = f"the best {config.triage.n_sent(n_chunks)}" if config.triage.send < 1 else "all"
        return [("triage", f"by {scorer.name}; {share} chunks go")]


def _check_hops(config: Config, header: Header | None, stop: Stop) -> list[Row]:
    """Check each hop's secret, engine and archive, and return a row for each hop."""
    rows = []
    for sender_config in sender_configs(config):
        for hop in hops(sender_config):
            details = [str(hop), *_describe_options(hop)]
            if hop.spec.has_control_connection and require_secret(hop):
                details.append("encrypted")
            with open_receiver(hop, stop, None) as receiver:
                if header and hop.spec.has_header:
                    receiver.require_archivable(header.parts[hop.sender] if hop.sender else header)
            label = f"{hop.key} {hop.sender}" if hop.sender else hop.key
            rows.append((label, ", ".join(details)))
    return rows


def _describe_options(hop: Hop) -> Iterator[str]:
    """Yield a phrase for each property of a hop that its user should know of."""
    settings = hop.settings
    if hop.is_network and hop.min_streams > 1:
        ports = f" on the ports up to {hop.ports()[-1]}" if len(hop.ports()) > 1 else ""
        yield f"{hop.min_streams} streams{ports}"
    if settings.tolerance:
        yield f"lossy, within {settings.tolerance:g} of the noise"
    if hop.n_receivers > 1:
        yield f"shared among {hop.n_receivers} receivers"
    if settings.compression != "none":
        yield f"compression {settings.compression}"
    if hop.spec.listens_everywhere:
        yield "listening on every interface"
    if hop.spec.can_delete_stored and settings.delete_stored:
        yield "deleted once stored"


def _describe_samples(header: Header, samples: Output | None, record: Record | None) -> str:
    """Return the size of the samples that a run keeps, or say that it keeps none."""
    if samples is None:
        return f"not kept, since the run {record.why_no_samples}" if record else "not kept"
    total = format_bytes(sample_bytes(samples, header))
    kept = "kept, as when the run was begun" if record else "kept beside the results"
    dtype = np.dtype(samples.dtype).name
    return f"{dtype}, {kept}" if header.timebase.is_live else f"{total} of {dtype}, {kept}"


def _describe_plan(shot_plan: ShotPlan) -> Iterator[Row]:
    """Yield rows for the source, its chunks, the preprocessing, each output and the summary."""
    header = shot_plan.header
    timebase = header.timebase
    yield "source", f"{header.source}: {header.in_words()}"
    yield "read as", header.details_in_words()
    yield from (("remark", remark) for remark in header.caveats)

    n_segments = shot_plan.segmenting.count(timebase.longest_chunk)
    count = "as they come," if timebase.is_live else timebase.n_chunks
    chunks = f"{count} of {timebase.longest_chunk} samples and {n_segments} segments"
    if n_short := sum(map(shot_plan.is_too_short, timebase.chunks())):
        chunks += f"; {n_short} too short to analyse"
    yield "chunks", chunks

    summary = shot_plan.summary
    if shot_plan.preprocessing.steps or shot_plan.margin:
        rate = f"{summary.signal_info.fs / 1e3:g} kHz"
        yield "preprocess", f"to {rate}, with {shot_plan.margin} samples on either side"
    for output in shot_plan.plan.outputs:
        axes = zip(output.shape, output.dims, strict=True)
        shape = " x ".join(f"{n} {DIMENSION_PLURALS.get(dim, dim)}" for n, dim in axes)
        size = f"{format_bytes(output.nbytes)} a chunk"
        if shot_plan.conditions[output.name]:  # Some chunks may not have this output.
            size += " at most"
        yield output.name, f"{shape or 'one number'}, {size}"
    yield from (("warning", warning) for warning in shot_plan.plan.warnings)
    nbytes = sum(output.nbytes for output in summary.outputs)
    yield "summary", f"nfft {summary.stft.nfft}, {format_bytes(nbytes)} a chunk"
