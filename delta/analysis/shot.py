"""A config applied to one shot's header. Whatever does not fit is refused here."""

from dataclasses import dataclass
from functools import cache

from delta.analysis.outputs import check_analyses, declare_output
from delta.analysis.plan import Plan, make_plan
from delta.analysis.screening import Screen
from delta.config.settings import Config
from delta.errors import InputError
from delta.messages import Header
from delta.progress import format_bytes
from delta.spectral.significance import coherence_significance
from delta.spectral.windows import make_window
from delta.storage import Store
from delta.storage.record import require_run_id

FEWEST_SEGMENTS = 2
# Rank 0 holds this much for every chunk in flight.
MAX_SPECTRA_BYTES = 10**9


@dataclass(frozen=True)
class ShotPlan:
    header: Header
    screen: Screen
    plan: Plan

    @property
    def segments(self) -> list[int]:
        """For each chunk."""
        return [self.plan.stft.n_segments(span.n_samples) for span in self.header.timebase.chunks()]

    @property
    def significance(self) -> list[float | None]:
        """For each chunk."""
        stft = self.plan.stft
        return list(
            map(cache(lambda n: coherence_significance(stft.window, stft.hop, n)), self.segments)
        )

    @property
    def n_analysed(self) -> int:
        return sum(count >= FEWEST_SEGMENTS for count in self.segments)

    @property
    def result_bytes(self) -> int:
        return self.n_analysed * sum(output.nbytes for output in self.plan.outputs)

    def require_room(self, store: Store) -> None:
        free = store.free_bytes() if store.keeps_arrays else None
        if free is not None and self.result_bytes > free:
            raise InputError(
                f"the results take {format_bytes(self.result_bytes)}, and {store} has "
                f"{format_bytes(free)} free: make room, or store less with an analysis's ref, "
                "cmp, pairs, band_hz or max_lag_s, or with source.time_s"
            )


def check_config(config: Config) -> None:
    """All that can be checked without the shot."""
    check_analyses(config.analysis)
    make_window(config.stft.window, config.stft.nfft)


def check_store(store: Store, run_id: str | None) -> None:
    if run_id is not None:
        require_run_id(run_id)
    store.require_writable()
    if run_id is not None and store.has(run_id):
        raise store.taken(run_id)


def plan_shot(config: Config, header: Header) -> ShotPlan:
    check_analyses(config.analysis)
    channels, fs, longest = header.channels, header.timebase.fs, header.timebase.longest_chunk
    config.stft.require_two_segments(
        longest, f"the {longest} samples of the longest chunk", len(channels)
    )
    outputs = [
        declare_output(
            analysis,
            f"analysis[{i}].",
            channels=channels,
            fs=fs,
            nfft=config.stft.nfft,
            precision=config.precision,
            unit=header.unit,
        )
        for i, analysis in enumerate(config.analysis)
    ]
    listed = channels.select(config.source.bad_channels, "source.bad_channels", required=False)
    screen = Screen(channels.names, header.calibration, listed, config.source.mask_bad)
    plan = make_plan(outputs, config.stft, fs, config.precision, config.processor.batch_mb * 1e6)
    if (nbytes := plan.stft.layout(longest).nbytes) > MAX_SPECTRA_BYTES:
        raise InputError(
            f"a chunk's spectra take {format_bytes(nbytes)}, and the limit is "
            f"{format_bytes(MAX_SPECTRA_BYTES)}: lower source.chunk_size or stft.overlap"
        )
    return ShotPlan(header, screen, plan)
