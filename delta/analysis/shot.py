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
        return list(map(cache(self.significance_of), self.segments))

    def significance_of(self, n_segments: int) -> float | None:
        return coherence_significance(self.plan.stft.window, self.plan.stft.hop, n_segments)

    @property
    def n_analysed(self) -> int:
        return sum(count >= FEWEST_SEGMENTS for count in self.segments)

    @property
    def result_bytes(self) -> int:
        return self.n_analysed * sum(output.nbytes for output in self.plan.outputs)

    def require_room(self, store: Store, n_stored: int = 0) -> None:
        free = store.free_bytes() if store.keeps_arrays else None
        needed = self.result_bytes - n_stored * sum(output.nbytes for output in self.plan.outputs)
        if free is not None and needed > free:
            raise InputError(
                f"the results take {format_bytes(needed)}, and {store} has "
                f"{format_bytes(free)} free: make room, or store less with an analysis's ref, "
                "cmp, pairs, band_hz or max_lag_s, or with source.time_s"
            )


def check_config(config: Config) -> None:
    """All that can be checked without the shot."""
    check_analyses(config.analysis)
    make_window(config.stft.window, config.stft.nfft)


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
