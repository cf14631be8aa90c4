"""The dashboard's routes under /api/. Each takes a URL's query parameters and returns JSON."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import msgspec
from msgspec import structs

from delta.config.spelling import TRUTH
from delta.dashboard.findings import list_events, list_modes
from delta.dashboard.plotly_figure import Json, plotly_figure
from delta.dashboard.run_cache import RunCache
from delta.errors import DamageError, InputError, suggest
from delta.physics.events.event_list import EventList
from delta.results.arguments import validate_arguments
from delta.results.briefing import brief
from delta.results.listing import ledger_rows
from delta.results.throughput import bottleneck
from delta.view.catalogue import VIEWS, applies, found_or_reason, panel_or_reason
from delta.view.context import ViewContext, ViewOptions
from delta.view.movie import Movie, select_frames
from delta.view.movie_frames import Frames
from delta.view.run_progress import describe_progress
from delta.view.time_series import shot_span

Query = Mapping[str, str]
Handler = Callable[[RunCache, Query], Json]

# Without a selected time window, a run in progress shows this many of its latest chunks.
LATEST_CHUNKS = 25
# A preview averages this many chunks. It is worth making for a window of over four times as many.
PREVIEW_CHUNKS = 12
# One request searches at most this many chunks for modes, so that a click never waits long.
MODE_CHUNKS_PER_REQUEST = 25
# These views show all of a run in progress, and not only its latest chunks.
WHOLE_RUN_VIEWS = ("spectrogram", "traces", "modes", "other_runs", "n_spectrogram", "scores")
# These options are written in JSON, as in a config.
JSON_EXAMPLES = {"nfft": "128", "preprocess": '[{"kind":"highpass","cutoff_hz":5000}]'}
OPTION_KEYS = [field.name for field in structs.fields(ViewOptions)]


def get_runs(run_cache: RunCache, query: Query) -> Json:
    """Return the store's name and a summary of each of its runs, the newest first."""
    _refuse_unknown_keys(query, [])
    return {"store": str(run_cache.store), "runs": run_cache.summaries()}


def get_run(run_cache: RunCache, query: Query) -> Json:
    """Return a run's status, and the defaults of the options that the query leaves open.

    The answer is small and quick, since the page asks twice a second. Its `version` changes
    whenever the results do, and `others_version` when the shot's other runs do. Its `unfit` says
    why any options were ignored, and `lacks` why the run has no samples. `has_findings` tells
    whether its modes and events are stored.
    """
    context, ignored = _context_ignoring_misfits(run_cache, query)
    snapshot = context.snapshot
    record = snapshot.record
    health = context.health
    entries = list(snapshot.entries.values())
    fates = tuple((entry.fate, *entry.absent_senders) for entry in health.ledger)
    slowest = bottleneck(entries)
    contents = hash((fates, snapshot.attachment and snapshot.attachment.identity))
    return {
        "run_id": snapshot.run_id,
        "shot": record.header.shot,
        "source": record.header.source,
        "status": health.status,
        "reason": health.reason,
        "unfit": ignored,
        "version": f"{record.started} {context.state.attempt} {health.status} {contents}",
        "others_version": run_cache.others_version(snapshot),
        "done": sum(entry.fate != "missing" for entry in entries),
        "n_chunks": record.n_chunks,
        "progress": describe_progress(context),
        "bottleneck": slowest and slowest.explanation,
        "ledger": ledger_rows(snapshot, health.ledger),
        "channels": context.channels.names,
        "analyses": [output.name for output in record.outputs],
        "ref": context.ref_name,
        "cmp": context.cmp_name,
        "time_s": context.options.time_s,
        "span_s": shot_span(snapshot),
        "fs": context.recorded_fs,
        "nyquist_hz": context.nyquist_hz,
        "lacks": context.why_no_samples,
        "remarks": record.header.caveats,
        "has_findings": not context.is_running and bool(context.cache.stored(snapshot)),
        "wants_preview": len(context.chunks) > 4 * PREVIEW_CHUNKS,
    }


def get_views(run_cache: RunCache, query: Query) -> Json:
    """Return a figure for each of the query's `views`, or the `reason` why there is none."""
    context = _context(run_cache, query, "views", "preview")
    names = query.get("views", "").split(",")
    for name in names:
        if name not in VIEWS:
            raise InputError(f"views has {name[:200]!r}, which is none: {suggest(name, VIEWS, 50)}")
    if TRUTH.get(query.get("preview", "")):
        context = replace(context, preview_chunks=PREVIEW_CHUNKS)
    as_selected = context if "time_s" in query else context.with_options(time_s=None)
    figures: Json = {}
    for name in dict.fromkeys(names):
        if not applies(context, name):
            figures[name] = {"reason": "the shot lacks what this view needs", "is_absent": True}
            continue
        panel = panel_or_reason(as_selected if name in WHOLE_RUN_VIEWS else context, name)
        figures[name] = {"reason": panel} if isinstance(panel, str) else plotly_figure(panel)
    return figures


def get_modes(run_cache: RunCache, query: Query) -> Json:
    """Return the modes found so far: their table, their tracks, and what a click on each selects.

    While `is_partial` is true, another request searches more chunks.
    """
    context = _context(run_cache, query)
    try:
        found, is_partial = context.cache.mode_list(
            context.snapshot_with_results,
            is_running=context.is_running,
            max_new_chunks=MODE_CHUNKS_PER_REQUEST,
        )
    except (InputError, DamageError) as error:
        return {"reason": str(error)}
    found = found if is_partial else context.with_toroidal_numbers(found)
    return list_modes(context, found) | {"is_partial": is_partial}


def get_events(run_cache: RunCache, query: Query) -> Json:
    """Return the events of a run that has ended: their table, their marks, and their windows."""
    context = _context(run_cache, query)
    found = _events_or_reason(context)
    return {"reason": found} if isinstance(found, str) else list_events(context, found)


def get_briefing(run_cache: RunCache, query: Query) -> Json:
    """Return the five `lines` on a run that the report opens with."""
    context = _context(run_cache, query)
    modes = found_or_reason(lambda: context.mode_list)
    return {"lines": brief(context.snapshot, context.health, modes, _events_or_reason(context))}


def get_frame(run_cache: RunCache, query: Query) -> Json:
    """Return the figure of one frame of the movie, with the times that its slider needs."""
    context = _context(run_cache, query)

    def read_frames() -> Frames:
        frames = select_frames(context)
        frames.extremes  # noqa: B018  (This reads them, so that the cache knows their size.)
        return frames

    try:
        movie = Movie(context, context.remember(f"movie {context.options.analysis}", read_frames))
    except (InputError, DamageError) as error:
        return {"reason": str(error)}
    frames = movie.frames
    frame = frames.nearest(context.options.at_s)
    return plotly_figure(movie.panel(frame)) | {
        "span_s": (frames.time(0), frames.time(len(frames) - 1)),
        "step_s": frames.step_s,
        "at_s": frames.time(frame),
        "next_s": round(frames.time((frame + 1) % len(frames)), 12),
    }


ROUTES: dict[str, Handler] = {
    "/api/runs": get_runs,
    "/api/run": get_run,
    "/api/views": get_views,
    "/api/modes": get_modes,
    "/api/events": get_events,
    "/api/briefing": get_briefing,
    "/api/frame": get_frame,
}


def _events_or_reason(context: ViewContext) -> EventList | str:
    # Each search reads the whole run. One for every new chunk would take a core from the processor.
    if context.is_running:
        return "events are found once the run has ended"
    return found_or_reason(lambda: context.event_list)


def _context(run_cache: RunCache, query: Query, *extra_keys: str) -> ViewContext:
    """Open the query's run with its options. `extra_keys` are the route's other parameters."""
    options = _parse_options(query, *extra_keys)
    snapshot, view_cache = run_cache.open(query["run"])
    return _with_default_window(ViewContext(snapshot, options, view_cache, is_interactive=True))


def _context_ignoring_misfits(
    run_cache: RunCache, query: Query
) -> tuple[ViewContext, dict[str, str]]:
    """Open the query's run without the options that do not fit it, and return why they do not.

    An option that was selected for one shot must not blank the page of the next.
    """
    options = _parse_options(query)
    snapshot, view_cache = run_cache.open(query["run"])
    context = ViewContext(snapshot, ViewOptions(), view_cache)
    ignored = {}
    # The band comes after the filters, which may lower the sample rate.
    for key in sorted(OPTION_KEYS, key=lambda key: key == "band_hz"):
        if key in query:
            try:
                context = context.with_options(**{key: getattr(options, key)})
            except InputError as error:
                ignored[key] = str(error)
    return _with_default_window(context), ignored


def _with_default_window(context: ViewContext) -> ViewContext:
    """Select the latest chunks of a run in progress, unless a time window is selected already."""
    if context.options.time_s is None and context.is_running and context.chunks:
        return context.with_options(time_s=context.snapshot.span_s(context.chunks[-LATEST_CHUNKS:]))
    return context


def _parse_options(query: Query, *extra_keys: str) -> ViewOptions:
    _refuse_unknown_keys(query, ["run", *OPTION_KEYS, *extra_keys])
    if "run" not in query:
        raise InputError("run is missing: add ?run= and a run's id")
    values = {key: _parse_value(key, query[key]) for key in OPTION_KEYS if key in query}
    return validate_arguments(ViewOptions, **values)


def _parse_value(key: str, text: str) -> object:
    """Convert a query parameter to a flag, a number, a list or a name, by its key."""
    if key in ("fill", "overlay", "psi_n"):
        return TRUTH.get(text, text)
    if key in JSON_EXAMPLES:
        try:
            return msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            raise _unreadable_error(key, text, JSON_EXAMPLES[key]) from None
    if not key.endswith(("_s", "_hz")):
        return text
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        raise _unreadable_error(key, text, "2.5" if key == "at_s" else "1,2.5") from None
    return numbers[0] if key == "at_s" and len(numbers) == 1 else numbers


def _unreadable_error(key: str, text: str, example: str) -> InputError:
    return InputError(f"{key} cannot be {text[:200]!r}: write it as in {key}={example}")


def _refuse_unknown_keys(query: Query, known: list[str]) -> None:
    for key in query:
        if key not in known:
            remedy = suggest(key, known) if known else "remove it"
            raise InputError(f"{key[:200]!r} is not known here: {remedy}")
