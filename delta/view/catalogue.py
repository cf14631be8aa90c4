"""Every view, by name."""

from collections.abc import Callable

from delta.errors import InputError
from delta.view import analysis_result, maps, movie, overview, pair, timing
from delta.view.context import ViewContext
from delta.view.panels import Panel

View = Callable[[ViewContext], Panel]


def _named(*views: View) -> dict[str, View]:
    return {view.__name__: view for view in views}


GROUPS = {
    "maps": _named(
        *(maps.power_map, maps.coherence_map, maps.velocity_map),
        *(maps.coherence_image, maps.phase_image, maps.correlation_image),
    ),
    "pair": _named(pair.pair_power, pair.pair_coherence, pair.pair_phase, pair.pair_correlation),
    "timing": _named(timing.queue, timing.stft, timing.ranks),
}
VIEWS = _named(
    *(overview.spectrogram, overview.traces, overview.window_traces, overview.fates),
    *(overview.modes, maps.bad_channels, movie.movie, analysis_result.result),
    *(view for group in GROUPS.values() for view in group.values()),
)


def panel_or_reason(scene: ViewContext, name: str) -> Panel | str:
    """One view that a run cannot give should not hide the others."""
    try:
        return VIEWS[name](scene)
    except InputError as error:
        return str(error)
