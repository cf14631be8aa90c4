"""Reads all that is stored of a run, and names what is damaged: the work of `verify`."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from delta.errors import DamageError, InputError, StoreError
from delta.model.chunkset import ChunkSet
from delta.model.formatting import format_bytes
from delta.model.output import Output
from delta.results.parallel import map_in_threads
from delta.storage import Store, equilibrium
from delta.storage.damage import DAMAGED, Findings, RunChecker, reports_damage
from delta.storage.holder import find_holder, open_holder
from delta.storage.ledger import count_fates, format_counts
from delta.storage.selection import SampleSelection

log = logging.getLogger(__name__)


class Verdict(NamedTuple):
    """What `verify` says of one run: a line about the whole, one for each damaged part, a remedy.

    There is a remedy unless the run is intact.
    """

    headline: str
    parts: list[str]
    remedy: str | None = None


def read_everything(checker: RunChecker) -> tuple[Findings, list[str]]:
    """Read a whole run on threads. Return its damage, and a line for each damaged part."""
    store = checker.store
    lines = list(map(str, store.find_damage(checker.run_id)))
    has_damaged_metadata = bool(lines)
    if lost := checker.lost_entries:
        lines.append(f"ledger, {lost.in_words(len(lost))}: the entry is lost")

    chunks_by_name = defaultdict(list)
    read_chunk = partial(_errors_in_chunk, checker, checker.outputs)
    for errors in map_in_threads(read_chunk, sorted(checker.entries), "checked"):
        for output, chunk, error in errors:
            chunks_by_name[output.name].append(chunk)
            lines.append(f"{output.name}, chunk {chunk}: {_describe(error)}")
    arrays = {name: ChunkSet.of(*chunks) for name, chunks in chunks_by_name.items()}
    return Findings(arrays, lost, has_damaged_metadata), lines


def verify_run(store: Store, run_id: str) -> Verdict:
    """Check one run, and leave what was found in its state, so that its status can tell of it."""
    try:
        return _verify_readable_run(store, run_id)
    except DamageError as error:
        remedy = "restore the run's record from a copy, or make a new run of the shot"
        return Verdict("damaged beyond repair", [f"record: {error}"], remedy)
    except StoreError as error:
        return Verdict("cannot be checked", [str(error)], "mend that, and verify the run again")


def _verify_readable_run(store: Store, run_id: str) -> Verdict:
    checker = RunChecker.read(store, run_id)
    findings, lines = read_everything(checker)
    state = checker.state
    is_running = state.status == "running" and not state.is_abandoned
    if findings and (is_running or store.state(run_id) != state):
        # A processor may have been replacing what was read. Only damage is there a second time.
        checker = RunChecker.read(store, run_id)
        findings, second_lines = read_everything(checker)
        seen_before = set(lines)
        lines = [line for line in second_lines if line in seen_before]
    else:
        _remember(checker, findings)

    lines += _unrepaired_damage(checker)
    remedies = [_remedy(checker, findings)] if lines else []
    if in_equilibrium := equilibrium.find_damage(store, run_id, checker.record):
        lines += map(str, in_equilibrium)
        remedies.append("give it its equilibrium again, with the command attach")
    if holder := checker.record.holder:
        try:
            in_holder = list(_damage_in_holder(checker))
            remedy = f"resume run {holder.run_id}, which holds the samples"
        except InputError as error:
            in_holder = [f"samples: {error}"]
            remedy = f"put run {holder.run_id} back, which held the samples"
        lines += in_holder
        remedies += [remedy] if in_holder else []
    return Verdict(_headline(checker, is_running, bool(lines)), lines, "; ".join(remedies) or None)


def _errors_in_chunk(
    checker: RunChecker, outputs: list[Output], chunk: int
) -> list[tuple[Output, int, DamageError]]:
    return [
        # A traceback would keep the array that was read in memory.
        (output, chunk, error.with_traceback(None))
        for output in outputs
        if checker.is_listed(output, chunk)
        for error in checker.errors_in(output, chunk)
    ]


def _describe(error: DamageError) -> str:
    """Return where an array is and what is wrong with it, without the remedy."""
    return ": ".join(error.damage) if error.damage else str(error)


def _remember(checker: RunChecker, findings: Findings) -> None:
    """Note the findings in the state of a run that has no processor, if they are news."""
    state = checker.state
    noted = findings.noted_in(state)
    # A lost state is itself evidence, and a processor's next heartbeat would erase the note.
    if noted == state or state.is_lost or (state.status == "running" and not state.is_abandoned):
        return
    try:
        checker.store.put_state(checker.run_id, noted)
    except StoreError:
        log.warning(
            "run %s cannot be written, so its status may not tell what was found", checker.run_id
        )


def _unrepaired_damage(checker: RunChecker) -> list[str]:
    """Return a line for each kind of damage that a resume has entered in the ledger, and left."""
    by_reason: dict[str, ChunkSet] = defaultdict(ChunkSet)
    for entry in filter(reports_damage, checker.entries.values()):
        by_reason[entry.reason or DAMAGED] |= ChunkSet.of(entry.chunk)
    return [
        f"{chunks.in_words(len(chunks))}, not repaired so far: {reason}"
        for reason, chunks in by_reason.items()
    ]


def _damage_in_holder(checker: RunChecker) -> Iterator[str]:
    """Yield a line for each damaged chunk of the samples that another run holds for this one."""
    store = checker.store
    holder = find_holder(store, checker.run_id, checker.record)
    held = open_holder(store, holder)
    selection = SampleSelection(held, checker.record.header)
    analysed = (chunk for chunk, entry in checker.entries.items() if entry.checksum)
    needed = sorted({number for chunk in analysed for number in selection.held_chunks(chunk)})
    name = f"samples of run {holder.run_id}"
    if unlisted := ChunkSet.of(*(chunk for chunk in needed if not held.has(chunk))):
        yield f"{name}, {unlisted.in_words(len(unlisted))}: its ledger no longer lists them"

    assert held.record.samples is not None
    of_holder = RunChecker(store, holder.run_id, held.record, checker.state, held.entries)
    read_chunk = partial(_errors_in_chunk, of_holder, [held.record.samples])
    for errors in map_in_threads(read_chunk, needed, "checked"):
        yield from (f"{name}, chunk {chunk}: {_describe(error)}" for _, chunk, error in errors)


def _headline(checker: RunChecker, is_running: bool, is_damaged: bool) -> str:
    record = checker.record
    counts = format_counts(count_fates(checker.entries.values(), record.n_chunks))
    if is_damaged:
        verdict = "damaged"
    else:
        verdict = "intact" if record.has_checksums else "nothing is missing"
        verdict += " so far" if is_running else ""
        verdict += f" ({counts}; {format_bytes(checker.nbytes)} read)"
    if not record.has_checksums:
        verdict += ". Format 1 has no checksums, so a changed value cannot be found"
    return verdict


def _remedy(checker: RunChecker, findings: Findings) -> str:
    """Return how to repair a damaged run, and say whether that needs its source."""
    record = checker.record
    flag = f"--run-id {checker.run_id}"
    if record.origin:
        return f"repeat the reanalyze command that made it, with {flag}"
    resume = f"resume it: start the processor, or run, with its config and {flag}"
    entries = {**checker.entries, **findings.corrected_entries(record, checker.entries)}
    lacking = (
        chunk
        for chunk, entry in entries.items()
        if reports_damage(entry)
        # Beside a lost entry the samples are usually still there.
        and not (record.samples and (entry.checksum or chunk in findings.lost_entries))
    )
    if not (chunks := ChunkSet.of(*lacking)):
        return resume
    if record.header.timebase.is_live:
        return f"{resume}. Only a stream file or a copy of the run can give {chunks} again"
    return f"{resume}. A generator must send {chunks} again"
