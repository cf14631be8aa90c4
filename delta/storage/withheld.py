"""Tells whether resuming a run should fetch chunks that triage has left at the site."""

from collections.abc import Iterable
from math import inf

from delta.config.settings import Config
from delta.model.reduction import best_first
from delta.storage.ledger import Entry, is_withheld


def asks_for_withheld(config: Config, entries: Iterable[Entry]) -> bool:
    """Return whether a generator with this config would send any chunk that was left out."""
    ledger = sorted(entries, key=lambda entry: entry.chunk)
    ranked = best_first([-inf if entry.score is None else entry.score for entry in ledger])
    n_sent = config.triage.n_sent(len(ledger)) if config.triage else len(ledger)
    return any(is_withheld(ledger[position]) for position in ranked[:n_sent])
