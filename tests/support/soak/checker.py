"""Judges a run that has ended, by an undisturbed run and the log of the injected faults."""

import re
from contextlib import closing

import numpy as np

import delta
from delta.errors import DamageError
from delta.results.verify import verify_run
from delta.storage import PartKey, store_at
from delta.storage.samples import SAMPLES
from tests.support.soak import shot
from tests.support.soak.plan import N_CHUNKS
from tests.support.soak.reasons import is_true


def read_arrays(location, run_id):
    """Return each array that a run's ledger lists by (name, chunk), or None if it is damaged.

    The results are read as a user reads them, so those that the ledger does not list are there too.
    """
    arrays = {}

    def read(key, function, *arguments):
        try:
            arrays[key] = function(*arguments)
        except DamageError:
            arrays[key] = None

    with closing(store_at(location)) as store, delta.open_run(location, run_id) as run:
        record = store.record(run_id)
        for entry in store.entries(run_id):
            listed = [output for output in record.summary if entry.has(output.name)]
            for output in listed + [record.samples] * bool(entry.checksum):
                key = PartKey(run_id, output, entry.chunk, 0)
                read((output.name, entry.chunk), _read_part, store, key, output is record.samples)
        for name in run:
            result = run[name].variable
            for chunk in range(len(result)):
                read((name, chunk), np.asarray, result[chunk])
    return arrays


def _read_part(store, key, is_samples):
    rows = range(key.output.n_rows)
    if is_samples:
        return store.get_samples([key], rows, range(shot.CHUNK_SIZE))[0]
    return store.get(key, rows)


class Checker:
    """Finds all that is wrong with a run. `expected` is `read_arrays` of the undisturbed run.

    Attributes
    ----------
    problems
        A line for each broken promise.
    lacking
        The ledger's entries of the chunks that are not stored whole.
    needs_resume
        Whether `verify` asks for a resume, or the run is not complete.
    """

    def __init__(self, location, run_id, expected, strikes):
        self._expected = expected
        self._strikes = strikes
        flips = [strike.flip for strike in strikes if strike.flip]
        self._flips = flips
        self._unmended = [flip for flip in flips if flip.is_there()]
        # The arrays are read first, so that nothing depends on what `verify` notes in the run.
        self._arrays = read_arrays(location, run_id)
        with closing(store_at(location)) as store:
            self._verdict = verify_run(store, run_id)
        with delta.open_run(location, run_id) as run:
            self._ledger, self.status, self._reason = run.ledger, run.status, run.reason
            self._channels = {name: _channels_of(run[name]) for name in run}
        self.lacking = [e for e in self._ledger if e.fate != "stored" or e.absent_senders]
        self.needs_resume = bool(self._verdict.remedy or self.status != "complete")
        self.problems = [
            *self._check_values(),
            *self._check_reasons(),
            *self._check_status(),
            *self._check_verify(),
        ]

    def _check_values(self):
        """Yield each array that is not bit-identical, unless it is refused or named as lacking."""
        entries = {entry.chunk: entry for entry in self._ledger}
        for (name, chunk), expected in self._expected.items():
            if not (entry := entries.get(chunk)):
                continue
            values = self._arrays.get((name, chunk))
            is_listed = bool(entry.checksum) if name == SAMPLES else entry.has(name)
            if values is None:
                if is_listed or ((name, chunk) in self._arrays and not self._hit(name, chunk)):
                    yield f"{name} of chunk {chunk} cannot be read"
            elif not is_listed and np.isnan(values).all():
                continue
            elif name == SAMPLES and _has_other_version(values, chunk):
                yield f"chunk {chunk} has samples of the source's other version"
            elif not self._is_same(name, values, expected, entry.absent_senders):
                yield f"{name} of chunk {chunk} differs from the undisturbed run's"

    def _is_same(self, name, values, expected, absent_senders):
        absent = [row for sender in absent_senders for row in shot.ROWS[sender]]
        if name in self._channels:
            is_void = np.isin(self._channels[name], absent).any(axis=0)
            if not np.isnan(values[is_void]).all():
                return False
        elif len(values) == len(shot.SAMPLES):
            is_void = np.isin(range(len(values)), absent)
        else:  # These are the summary's pairs of neighbours.
            is_void = np.isin([range(len(values)), range(1, len(values) + 1)], absent).any(axis=0)
        return values[~is_void].tobytes() == expected[~is_void].tobytes()

    def _check_reasons(self):
        for entry in self.lacking:
            if not is_true(entry.reason, entry.chunk, self._strikes):
                yield f"chunk {entry.chunk} is {entry.fate} for no true reason: {entry.reason}"

    def _check_status(self):
        """Yield what is wrong with the run's length and its status."""
        n_chunks = len(self._ledger)
        killed = [strike for strike in self._strikes if strike.fault.kind == "kill_producer"]
        if killed:
            # A sender process looks at the buffer only now and then, so it may not know the last.
            known = killed[0].chunks if killed[0].fault.target == "alone" else killed[0].stored
            if n_chunks <= max(known, default=-1):
                yield f"the run has {n_chunks} chunks, but chunk {max(known)} had been written"
        elif n_chunks != N_CHUNKS:
            yield f"the run has {n_chunks} chunks, and the shot {N_CHUNKS}"
        if [entry.chunk for entry in self._ledger] != list(range(n_chunks)):
            yield "the ledger does not have each chunk once"
        is_whole = not (self.lacking or killed or self._verdict.remedy)
        if self.status == "running" or is_whole != (self.status == "complete"):
            yield f"the run is {self.status} ({self._reason}), and lacks {len(self.lacking)} chunks"
        if killed and not self.lacking and "without closing" not in (self._reason or ""):
            yield f"the run does not say that its producer died: {self._reason}"

    def _check_verify(self):
        """Yield each flipped bit that `verify` misses, and each damage that it invents."""
        lines = self._verdict.parts
        for flip in self._unmended:
            # An array whose entry is lost is no longer part of the run.
            is_hidden = flip.part != "ledger" and any(
                self._ledger[chunk].fate == "missing" for chunk in flip.chunks
            )
            if not is_hidden and not any(_names(line, flip) for line in lines):
                yield f"verify misses the flipped bit in {flip.part} {sorted(flip.chunks)}: {lines}"
        for line in lines:
            if not any(_names(line, flip) for flip in self._flips):
                yield f"verify names damage that was not done: {line}"
        if bool(lines) != bool(self._verdict.remedy):
            yield f"verify's verdict does not fit its findings: {self._verdict}"

    def _hit(self, name, chunk):
        return any(flip.part == name and chunk in flip.chunks for flip in self._flips)


def _channels_of(result):
    """Return the channel, or the two channels, of each row of a result, as (end, row)."""
    ends = ("ref", "cmp") if "pair" in result.dims else ("channel",)
    return np.array([result[end].values.astype(int) for end in ends])


def _has_other_version(samples, chunk):
    first, other = (each[:, shot.columns(chunk)] for each in (shot.SAMPLES, shot.OTHER_VERSION))
    return ((samples == other) & (other != first)).any()


def _names(line, flip):
    """Return whether a line of `verify` is about a flipped bit."""
    if flip.part == "record":
        return bool(re.match(r"run(\.copy)?\.json|document \S+ of runs, field record", line))
    if flip.part == "ledger":
        return "ledger" in line
    (chunk,) = flip.chunks
    if match := re.match(r"chunks? ([-\d, ]+), not repaired so far: (.*)", line):
        spans = [list(map(int, span.split("-"))) for span in match[1].split(", ")]
        return flip.part in match[2] and any(span[0] <= chunk <= span[-1] for span in spans)
    return line.startswith(f"{flip.part}, chunk {chunk}:")
