"""Every view, by name."""

from collections.abc import Callable

from delta.errors import InputError
from delta.view import maps, movie, overview, pair, results, timing
from delta.view.panels import Panel
from delta.view.scene import Scene

View = Callable[[Scene], Panel]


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
    *(overview.modes, maps.bad_channels, movie.movie, results.result),
    *(view for group in GROUPS.values() for view in group.values()),
)


def panel_or_reason(scene: Scene, name: str) -> Panel | str:
    """One view that a run cannot give should not hide the others."""
    try:
        return VIEWS[name](scene)
    except InputError as error:
        return str(error)
