"""The ledger of a run, which records the fate of each chunk: stored, skipped, failed or missing."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct, ValidationError

from delta.model.chunkset import MAX_CHUNKS
from delta.model.messages import Header, SenderSamples
from delta.model.reduction import LEFT_AT_SITE
from delta.storage.documents import decode_document

Fate = Literal["stored", "skipped", "failed", "missing"]
# A chunk with one of these fates is not worked on again.
FINAL_FATES: tuple[Fate, ...] = ("stored", "skipped")


class Timing(Struct, frozen=True):
    """The time that one stage of the processor spent on one chunk.

    A stage that is split into several tasks has a timing for each.

    Attributes
    ----------
    stage : str
        ``"queue"`` (waiting in the processor), ``"stft"`` (preparing and transforming the
        samples), ``"kernels"`` (computing the analyses) or ``"store"`` (writing the results or
        the samples).
    rank : int
        The MPI rank that did the work.
    start : float
        When the stage began, in seconds since the Unix epoch, by that rank's clock.
    seconds : float
        How long the stage took, in seconds.

    Examples
    --------
    >>> timing = run.ledger[-1].timings[0]
    >>> timing.stage
    'queue'
    >>> timing.seconds >= 0
    True
    """

    stage: str
    rank: int
    start: float
    seconds: float


class Entry(Struct, frozen=True):
    """The ledger's account of what happened to one chunk of a run.

    ``run.ledger`` is a list with one entry for each chunk.

    Attributes
    ----------
    chunk : int
        The chunk's number, from 0. It is the chunk's index along the ``time`` of a result.
    fate : {"stored", "skipped", "failed", "missing"}
        A stored chunk has the results of all analyses that were due. A skipped chunk was left out
        on purpose. In a failed chunk, at least one analysis failed. A missing chunk has not been
        processed.
    reason : str or None
        Why the chunk lacks results or channels. None if there is nothing to explain.
    failed_analyses : list of str
        The names of the analyses that failed. The chunk still has the results of the others.
        If its samples could not be stored, "samples" is among the names.
    bad_channels : dict of str to list of str
        For each channel that was flagged in this chunk, its name and the reasons.
    timings : list of Timing
        The time that each stage of the processor spent on the chunk.
    skipped_analyses : list of str
        The names of the analyses that did not run, because the chunk is quiet, outside their time
        range, or too short.
    absent_senders : list of str
        In a run with several senders, the names of those that did not deliver this chunk. Their
        channels are NaN here. Resuming the run tries them again, unless they are live.
    checksum : str or None
        The checksum of the chunk's samples. With a single sender, it is the one that the source
        made. In a run that keeps its samples, it is None if those of this chunk are not stored.
    sender_samples : dict
        In a run with several senders, each sender that gave samples. It has `n_samples`, the length
        of its share, and the `checksum` that its source made.
    attempt : int
        How often the run had been resumed when this was written. Of several entries for one chunk,
        that of the highest attempt stands.
    score : float or None
        The score that `triage` has given the chunk, or None if the run has none.

    Examples
    --------
    >>> entry = run.ledger[-1]
    >>> entry.fate
    'stored'
    >>> entry.failed_analyses
    []
    """

    chunk: int
    fate: Fate
    reason: str | None = None
    failed_analyses: list[str] = []
    bad_channels: dict[str, list[str]] = {}
    timings: list[Timing] = []
    skipped_analyses: list[str] = []
    absent_senders: list[str] = []
    checksum: str | None = None
    sender_samples: dict[str, SenderSamples] = {}
    attempt: int = 0
    score: float | None = None

    def has(self, analysis: str) -> bool:
        """Return whether an analysis has a result for this chunk.

        Parameters
        ----------
        analysis : str
            The name of one of the run's analyses. The name is not checked against the run.

        Returns
        -------
        bool
            False if the chunk is missing, or if the analysis failed or was skipped in it. The
            analysis's result for this chunk then reads as NaN.

        Examples
        --------
        >>> run.ledger[-1].has("coherence")
        True
        """
        is_left_out = analysis in self.failed_analyses or analysis in self.skipped_analyses
        return self.fate != "missing" and not is_left_out


def is_withheld(entry: Entry) -> bool:
    """Return whether an entry is that of a chunk that triage has left at the site."""
    return entry.fate == "skipped" and (entry.reason or "").startswith(LEFT_AT_SITE)


def decode_entry(data: bytes, header: Header, *, is_checked: bool = False) -> Entry:
    """Decode an entry from JSON, or raise msgspec.DecodeError.

    A checksum must match if there is one. With `is_checked`, there must be one. The entry must
    be about the chunks, channels and senders of the run's `header`.
    """
    entry = decode_document(data, Entry, is_checked=is_checked)
    if not 0 <= entry.chunk < MAX_CHUNKS or entry.attempt < 0:
        raise ValidationError("its chunk or its attempt is impossible")
    if not _belongs_to(entry, header):
        raise ValidationError("it names a chunk, a channel or a sender that the run lacks")
    return entry


def _belongs_to(entry: Entry, header: Header) -> bool:
    return (
        (header.timebase.is_live or entry.chunk < header.timebase.n_chunks)
        and header.parts.keys() >= {*entry.absent_senders, *entry.sender_samples}
        and (not entry.bad_channels or header.channels.name_set >= entry.bad_channels.keys())
    )


def count_fates(entries: Iterable[Entry], n_chunks: int) -> dict[Fate, int]:
    """Return how many chunks have each fate. A chunk without an entry counts as missing."""
    counts: dict[Fate, int] = dict.fromkeys(get_args(Fate), 0)
    for entry in entries:
        counts[entry.fate] += 1
    counts["missing"] += n_chunks - sum(counts.values())
    return counts


def format_counts(counts: dict[Fate, int]) -> str:
    """Return the counts of fates as text, such as "8 of 10 chunks stored, 2 failed"."""
    others = "".join(f", {n} {fate}" for fate, n in counts.items() if n and fate != "stored")
    return f"{counts['stored']} of {sum(counts.values())} chunks stored{others}"
