"""What the page asks for, from a query to JSON."""

from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from delta.config.spelling import TRUTH
from delta.dashboard.plotly_figure import Json, figure_of
from delta.dashboard.run_cache import RunCache
from delta.errors import InputError, suggest
from delta.results.arguments import validate_arguments
from delta.results.listing import ledger_rows
from delta.results.snapshot import RunSnapshot
from delta.results.throughput import bottleneck
from delta.view.catalogue import VIEWS, panel_or_reason
from delta.view.context import ViewContext, ViewOptions
from delta.view.movie import Movie
from delta.view.overview import mode_band, mode_table
from delta.view.progress import progress_of
from delta.view.view_cache import ViewCache

Query = Mapping[str, str]

# Without a chosen window, a running run shows its latest chunks.
LATEST_CHUNKS = 25
PREVIEW_CHUNKS = 12
SEARCHED_AT_ONCE = 25  # chunks, for modes: so that a click never waits long
CHOICES = [field.name for field in structs.fields(ViewOptions)]


def runs(run_cache: RunCache, query: Query) -> Json:
    _require_only(query, [])
    return {"store": str(run_cache.store), "runs": run_cache.runs()}


def run(run_cache: RunCache, query: Query) -> Json:
    """Small and quick, since the page asks twice a second. `version` changes with the results."""
    scene, unfit = _scene_as_far_as_fits(run_cache, query)
    stored, state, names = scene.run, scene.state, scene.channels.names
    entries = list(stored.entries.values())
    found, fates = (
        bottleneck(entries),
        tuple((entry.fate, *entry.absent_senders) for entry in entries),
    )
    return {
        "run_id": stored.run_id,
        "shot": stored.record.header.shot,
        "source": stored.record.header.source,
        "status": state.status,
        "reason": state.reason,
        "unfit": unfit,
        "version": f"{stored.record.started} {state.attempt} {state.status} {hash(fates)}",
        "done": sum(entry.fate != "missing" for entry in entries),
        "n_chunks": stored.record.n_chunks,
        "progress": progress_of(scene),
        "bottleneck": found and found.explanation,
        "ledger": ledger_rows(stored.ledger(state)),
        "channels": names,
        "analyses": [output.name for output in stored.record.outputs],
        "ref": names[scene.ref],
        "cmp": names[scene.cmp],
        "time_s": scene.choice.time_s,
        "wants_preview": len(scene.chunks) > 4 * PREVIEW_CHUNKS,
    }


def views(run_cache: RunCache, query: Query) -> Json:
    """A figure for each, or the `reason` why this run cannot give it."""
    scene, names = _scene(run_cache, query, "views", "preview"), query.get("views", "").split(",")
    for name in names:
        if name not in VIEWS:
            raise InputError(f"views has {name[:200]!r}, which is none: {suggest(name, VIEWS, 50)}")
    if TRUTH.get(query.get("preview", "")):
        scene = replace(scene, most_chunks=PREVIEW_CHUNKS)
    panels = {name: panel_or_reason(scene, name) for name in dict.fromkeys(names)}
    return {n: {"reason": p} if isinstance(p, str) else figure_of(p) for n, p in panels.items()}


def modes(run_cache: RunCache, query: Query) -> Json:
    scene = _scene(run_cache, query)
    try:
        found = scene.memory.modes(scene.stored, is_running=scene.is_running, most=SEARCHED_AT_ONCE)
    except InputError as error:
        return {"reason": str(error)}
    heads, rows = mode_table(found)
    columns = (found[name].to_numpy().tolist() for name in ("frequency", "start", "end", "channel"))
    choices = [
        {"time_s": (start, end), "band_hz": mode_band(scene, frequency), "channel": channel}
        for frequency, start, end, channel in zip(*columns, strict=True)
    ]
    return {"heads": heads, "rows": rows, "choices": choices, "is_partial": found.is_partial}


def frame(run_cache: RunCache, query: Query) -> Json:
    """Of the movie, with what its slider needs."""
    scene = _scene(run_cache, query)
    try:
        movie = Movie.of(scene)
    except InputError as error:
        return {"reason": str(error)}
    chunk, sample = movie.nearest(scene.choice.at_s)
    times = {"span_s": movie.span_s, "step_s": movie.output.axis.step}
    times |= {"at_s": movie.times(chunk)[sample], "next_s": round(movie.after(chunk, sample), 12)}
    return figure_of(movie.frame(chunk, sample)) | times


def _scene(run_cache: RunCache, query: Query, *own: str) -> ViewContext:
    chosen = _choice(query, *own)
    return _following(*run_cache.open(query["run"]), chosen)


def _scene_as_far_as_fits(run_cache: RunCache, query: Query) -> tuple[ViewContext, dict[str, str]]:
    """A choice made on one shot must not blank the next. Also why each that is left out is."""
    chosen, unfit = _choice(query), {}
    stored, memory = run_cache.open(query["run"])
    for key in (key for key in CHOICES if key in query):
        try:
            ViewContext(stored, ViewOptions(**{key: getattr(chosen, key)}))
        except InputError as error:
            unfit[key] = str(error)
    return _following(stored, memory, structs.replace(chosen, **dict.fromkeys(unfit))), unfit


def _following(stored: RunSnapshot, memory: ViewCache, chosen: ViewOptions) -> ViewContext:
    scene = ViewContext(stored, chosen, memory)
    if chosen.time_s is None and scene.is_running and scene.chunks:
        return scene.choosing(time_s=stored.span_s(scene.chunks[-LATEST_CHUNKS:]))
    return scene


def _choice(query: Query, *own: str) -> ViewOptions:
    _require_only(query, ["run", *CHOICES, *own])
    if "run" not in query:
        raise InputError("run is missing: add ?run= and a run's id")
    return validate_arguments(
        ViewOptions, **{key: _value(key, query[key]) for key in CHOICES if key in query}
    )


def _value(key: str, text: str) -> object:
    if key == "fill":
        return TRUTH.get(text, text)
    if not key.endswith(("_s", "_hz")):
        return text
    try:
        numbers = [float(each) for each in text.split(",")]
    except ValueError:
        example = "2.5" if key == "at_s" else "1,2.5"
        raise InputError(
            f"{key} cannot be {text[:200]!r}: write it as in {key}={example}"
        ) from None
    return numbers[0] if key == "at_s" and len(numbers) == 1 else numbers


def _require_only(query: Query, known: list[str]) -> None:
    for key in query:
        if key not in known:
            remedy = suggest(key, known) if known else "remove it"
            raise InputError(f"{key[:200]!r} is not known here: {remedy}")
