"""Finds all the modes of a run, one block of chunks at a time."""

from collections.abc import Hashable
from functools import partial
from math import ceil
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from delta.physics.fragments import are_fragments
from delta.physics.modes import Mode, ModeList, is_harmonic, labelled_and_ordered
from delta.physics.octaves import LONGEST_SEGMENT
from delta.physics.peaks import Points, joined
from delta.physics.ridge_search import MIN_SCORE, WEAK_SCORE, ridges_of_lines, strong
from delta.physics.ridges import without_blurred_bursts, without_smeared_sweeps
from delta.physics.tracks import merge_ridges
from delta.results.modes.closer_look import look_closer
from delta.results.modes.excerpts import read_excerpts
from delta.results.modes.measurement import Measured, locking_span, measure_mode
from delta.results.modes.reader import ModeReader
from delta.results.search_processes import map_in_processes, search_processes
from delta.results.snapshot import RunSnapshot

# A block has about this many samples of each channel, or one chunk if that is longer.
BLOCK_SAMPLES = 80_000
# Ridges are followed this many steps beyond their block, so that those of two blocks overlap.
OVERLAP_STEPS = 16
LABEL = "finding modes"
NARROW_BAND = (
    "too few frequencies pass the filters to tell a mode from its background: "
    "widen the pass band, or raise stft.nfft"
)


class _Block(NamedTuple):
    """Some chunks of one stretch, and those with the margins that are read with them."""

    chunks: range
    with_margins: range
    revisions: tuple[Hashable, ...]


class _Finds(NamedTuple):
    """What a block shows: its ridges, and the lines in its chunks, which are yet to be linked."""

    ridges: list[Points]
    lines: Points


def find_modes(snapshot: RunSnapshot) -> ModeList:
    """Return all the modes of a run, with their tracks."""
    with search_processes(snapshot):
        return ModeSearch().update(snapshot)


class ModeSearch:
    """A search for the modes of one run, which does not repeat its work as the run grows.

    Attributes
    ----------
    is_partial
        Whether the last `update` left some chunks unsearched.
    """

    def __init__(self) -> None:
        self.is_partial = False
        self._finds: dict[_Block, _Finds] = {}
        self._modes: dict[Hashable, Measured] = {}
        self._surfaces: dict[Hashable, Mode] = {}

    def update(self, snapshot: RunSnapshot, max_new_chunks: int | None = None) -> ModeList:
        """Search the chunks that are new, or about `max_new_chunks` of them, and list all modes."""
        reader = ModeReader(snapshot)
        remarks = [] if reader.search.bands else [NARROW_BAND]
        blocks = {part: _blocks(reader, part) for part in reader.stretches if not remarks}
        every_block = [block for each in blocks.values() for block in each]
        self._finds = {block: self._finds[block] for block in every_block if block in self._finds}
        new = [block for block in every_block if block not in self._finds]
        before = np.cumsum([0, *(len(block.chunks) for block in new)])
        due = [
            block for block, n in zip(new, before, strict=False) if n < (max_new_chunks or np.inf)
        ]
        self.is_partial = len(due) < len(new)
        finds = map_in_processes(partial(_search_block, reader), due, LABEL)
        self._finds.update(zip(due, finds, strict=True))

        tracks = {
            # A track is measured again if it changes, or if the chunks that follow it do.
            (points.tobytes(), locking_span(reader, stretch, points)): (stretch, points)
            for stretch, each in blocks.items()
            for points in _tracks([self._finds[block] for block in each if block in self._finds])
        }
        unknown = [key for key in tracks if key not in self._modes]
        measured = map_in_processes(partial(_measure, reader), [tracks[k] for k in unknown], LABEL)
        self._modes.update(zip(unknown, measured, strict=True))
        self._modes = {key: self._modes[key] for key in tracks}
        modes = _listed(list(self._modes.values()))
        unit = snapshot.signal_unit
        source: Literal["samples", "summary"] = "samples" if reader.has_samples else "summary"
        if snapshot.attachment is None:
            return ModeList(modes, unit, source, remarks)
        return ModeList(self._placed(modes, snapshot), unit, source, remarks, has_surfaces=True)

    def _placed(self, modes: list[Mode], snapshot: RunSnapshot) -> list[Mode]:
        """Return the modes with their surfaces. One that has not changed is not fitted again."""
        from delta.results.modes.surfaces import N_FITTED_MODES, with_surface

        assert snapshot.attachment
        equilibrium = snapshot.attachment.identity
        keys = [
            (equilibrium, msgspec.json.encode(m), i < N_FITTED_MODES) for i, m in enumerate(modes)
        ]
        self._surfaces = {
            key: self._surfaces.get(key) or with_surface(mode, snapshot, should_fit=key[-1])
            for key, mode in zip(keys, modes, strict=True)
        }
        return [self._surfaces[key] for key in keys]


def _measure(reader: ModeReader, track: tuple[range, Points]) -> Measured:
    return measure_mode(reader, *track)


def _listed(measured: list[Measured]) -> list[Mode]:
    """Return the modes without fragments, and without the lines that a train of crashes makes."""
    is_fragment = are_fragments([each.footprint for each in measured])
    whole = [each for each, is_left in zip(measured, is_fragment, strict=True) if not is_left]
    waves = [each.footprint.mode for each in whole if not each.is_steps]
    waves += [mode for each in whole for mode in each.harmonics]
    steps = [each.footprint.mode for each in whole if each.is_steps]
    return labelled_and_ordered(waves + [mode for mode in steps if is_harmonic(mode, waves)])


def _blocks(reader: ModeReader, stretch: range) -> list[_Block]:
    chunk_size = reader.snapshot.timebase.chunk_size
    length = ceil(BLOCK_SAMPLES / chunk_size)
    margin = ceil(LONGEST_SEGMENT / chunk_size)
    blocks = []
    for first in range(0, len(stretch), length):
        wide = stretch[max(first - margin, 0) : first + length + margin]
        revisions = tuple(map(reader.snapshot.revision, wide))
        blocks.append(_Block(stretch[first : first + length], wide, revisions))
    return blocks


def _search_block(reader: ModeReader, block: _Block) -> _Finds:
    search = reader.search
    spectra = reader.spectra(block.with_margins)
    first = block.with_margins.index(block.chunks[0])
    own = slice(first, first + len(block.chunks))
    lines = search.lines(spectra, own)
    faint = search.faint_lines(spectra, own) if len(block.chunks) > 1 else lines[:0]
    ridges: list[Points] = []
    if reader.has_samples:
        core = reader.span(block.chunks)
        start_s, end_s = core.start_s, core.end_s(reader.fs)
        margin_s = LONGEST_SEGMENT / reader.fs
        span = reader.span(block.with_margins).between(
            start_s - margin_s, end_s + margin_s, reader.fs
        )
        clear = joined([lines[lines["score"] > WEAK_SCORE], faint[faint["score"] > WEAK_SCORE]])
        excerpts, n_channels = read_excerpts(reader, span, spectra, own, clear)
        ridges = search.ridges_in_samples(excerpts, reader.fs, span.start_s, n_channels)
        ridges += look_closer(reader, span, core, spectra, n_channels, ridges)
        lines = without_smeared_sweeps(
            without_blurred_bursts(lines, strong(ridges)), strong(ridges)
        )
        ridges = [part for ridge in ridges if len(part := _within(ridge, start_s, end_s))]
    finer = ridges + ridges_of_lines(lines)
    faint = without_smeared_sweeps(faint[np.argsort(faint["time"])], finer)
    faint = without_blurred_bursts(faint, strong(finer))
    return _Finds(ridges + [faint[i : i + 1] for i in range(len(faint))], lines)


def _within(ridge: Points, start_s: float, end_s: float) -> Points:
    overlap_s = OVERLAP_STEPS * ridge["step"][0]
    first, stop = np.searchsorted(ridge["time"], [start_s - overlap_s, end_s + overlap_s])
    return ridge[first:stop]


def _tracks(finds: list[_Finds]) -> list[Points]:
    """Return the points of each track in the successive blocks of one stretch."""
    ridges = [ridge for each in finds for ridge in each.ridges]
    ridges += ridges_of_lines(joined([each.lines for each in finds]))
    return merge_ridges(ridges, MIN_SCORE)
