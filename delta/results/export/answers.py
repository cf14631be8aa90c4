"""The names that can be exported, the options that apply to each, and the arrays that they give."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from delta.errors import InputError, UnknownNameError, suggest
from delta.results.export import averages, selection, series
from delta.results.export.arrays import ExportedArray
from delta.results.export.request import Request
from delta.results.snapshot import RunSnapshot

Select = Callable[[RunSnapshot, Request], Iterable[ExportedArray]]

# A name with this in front is one of `ANSWERS`, even in a run that has an analysis of that name.
METHOD_PREFIX = "run."
# Time windows apply to everything, so they are in no list of options.
STORED_OPTIONS = ("channels", "band_hz", "ref", "cmp", "pairs")
SPECTRUM_OPTIONS = ("channels", "band_hz", "stft", "preprocess")


@dataclass(frozen=True)
class Answer:
    """Something that can be exported from a run, whatever its analyses are.

    Attributes
    ----------
    select
        A function that returns the arrays.
    options
        The options that change them.
    least
        If `select` may take long, a quick function that returns empty arrays which are no larger.
    """

    select: Select
    options: tuple[str, ...]
    least: Select = lambda _snapshot, _request: []


ANSWERS = {
    "samples": Answer(series.select_samples, ("channels",)),
    "signal": Answer(series.select_signal, ("channels", "preprocess")),
    "spectrogram": Answer(series.select_spectrograms, SPECTRUM_OPTIONS),
    "average": Answer(
        averages.select_average, (*SPECTRUM_OPTIONS, "ref", "cmp", "pairs"), averages.least_average
    ),
    **{
        name: Answer(partial(averages.select_map, name), SPECTRUM_OPTIONS)
        for name in ("power_map", "coherence_map", "velocity_map")
    },
    "images": Answer(partial(averages.select_map, "images"), (*SPECTRUM_OPTIONS, "ref")),
    "events": Answer(averages.select_events, ()),
    "summary": Answer(selection.select_summary, STORED_OPTIONS),
}


def find_answers(snapshot: RunSnapshot, names: Sequence[str], request: Request) -> list[Answer]:
    """Return what the names stand for, with the run's analyses first. No names mean all of those.

    Raise InputError if a name is unknown, or if an option applies to none of them.
    """
    outputs = {output.name: output for output in snapshot.record.outputs}
    stored = [outputs[name] for name in dict.fromkeys(names) if name in outputs]
    keys = dict.fromkeys(_key_of(snapshot, name) for name in names if name not in outputs)
    answers = [Answer(partial(selection.select_result, each), STORED_OPTIONS) for each in stored]
    answers += [ANSWERS[key] for key in keys]
    answers = answers or [Answer(selection.select_all_results, STORED_OPTIONS)]
    for option in request.given_options:
        if not any(option in answer.options for answer in answers):
            named = [f"the stored {name}" if name in outputs else name for name in names]
            takers = [
                METHOD_PREFIX * (key in outputs) + key
                for key, answer in ANSWERS.items()
                if option in answer.options
            ]
            instead = ", select with channels" * (option in ("ref", "cmp", "pairs"))
            raise InputError(
                f"{'stft (--nfft)' if option == 'stft' else option} does not apply to "
                f"{' or '.join(named) or 'stored analyses'}: leave it out{instead}, or export one "
                f"of {', '.join(takers)}"
            )
    return answers


def _key_of(snapshot: RunSnapshot, name: str) -> str:
    """Return the key of `ANSWERS` for a name that is no analysis, or raise UnknownNameError."""
    key = str(name).removeprefix(METHOD_PREFIX)
    if key not in ANSWERS:
        known = dict.fromkeys([*(output.name for output in snapshot.record.outputs), *ANSWERS])
        remedy = suggest(str(name), known, most=30)
        raise UnknownNameError(f"run {snapshot.run_id} has no analysis {name!r}: {remedy}")
    return key
