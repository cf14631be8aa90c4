"""The table of all views, by the names that users give them."""

from collections.abc import Callable

from delta.errors import DamageError, InputError
from delta.view import analysis_result, maps, movie, overview, pair, spectrogram, timing, traces
from delta.view.context import Result, ViewContext
from delta.view.mode_structure import mode_structure
from delta.view.n_spectrogram import n_spectrogram
from delta.view.other_runs import other_runs
from delta.view.panels import Panel
from delta.view.scores import scores, scores_of

# A view raises InputError if the run lacks what it needs.
View = Callable[[ViewContext], Panel]

# The name of a group stands for all of its views, drawn side by side.
GROUPS: dict[str, dict[str, View]] = {
    "maps": {
        "power_map": maps.power_map,
        "coherence_map": maps.coherence_map,
        "velocity_map": maps.velocity_map,
        "coherence_image": maps.coherence_image,
        "phase_image": maps.phase_image,
        "correlation_image": maps.correlation_image,
    },
    "pair": {
        "pair_power": pair.pair_power,
        "pair_coherence": pair.pair_coherence,
        "pair_phase": pair.pair_phase,
        "pair_correlation": pair.pair_correlation,
    },
    "timing": {"queue": timing.queue_times, "stft": timing.stft_times, "ranks": timing.rank_times},
}
VIEWS: dict[str, View] = {
    "spectrogram": spectrogram.spectrogram,
    "traces": traces.traces,
    "window_traces": traces.window_traces,
    "fates": overview.chunk_fates,
    "modes": overview.modes,
    "bad_channels": maps.bad_channels,
    "movie": movie.movie_frame,
    "result": analysis_result.analysis_result,
    "mode_structure": mode_structure,
    "n_spectrogram": n_spectrogram,
    "other_runs": other_runs,
    "scores": scores,
    **{name: view for group in GROUPS.values() for name, view in group.items()},
}
# The dashboard and the report have these views only if the shot has what they need.
NEEDS: dict[str, Callable[[ViewContext], object]] = {
    "mode_structure": lambda context: context.snapshot.attachment,
    "n_spectrogram": lambda context: context.coils,
    "other_runs": lambda context: context.other_runs,
    "scores": lambda context: scores_of(context.snapshot),
}


def applies(context: ViewContext, name: str) -> bool:
    """Return whether a view belongs on the dashboard and in the report of a run."""
    return name not in NEEDS or bool(NEEDS[name](context))


def panel_or_reason(context: ViewContext, name: str) -> Panel | str:
    """Return a view's panel, or the reason why the run cannot give it.

    Where several views are shown together, one that fails should not hide the others.
    """
    return found_or_reason(lambda: VIEWS[name](context))


def found_or_reason(search: Callable[[], Result]) -> Result | str:
    """Return what a view or a search gives, or the reason why the run cannot give it."""
    try:
        return search()
    except (InputError, DamageError) as error:
        return str(error)
