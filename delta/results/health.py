"""A run's status and ledger as users see them: those that are stored, corrected for damage."""

from collections.abc import Mapping
from typing import NamedTuple

from delta.storage.damage import Findings, RunChecker
from delta.storage.ledger import Entry, Fate, count_fates
from delta.storage.record import Status


class RunHealth(NamedTuple):
    """What is really there of a run.

    Attributes
    ----------
    status, reason
        As `Run.status` and `Run.reason` describe them.
    ledger
        An entry for every chunk of the shot, in order.
    findings
        The damage for which these have been corrected.
    """

    status: Status
    reason: str | None
    ledger: list[Entry]
    findings: Findings

    @classmethod
    def of(cls, checker: RunChecker) -> "RunHealth":
        """Look quickly for damage in a run. One in progress is polled often, and is left alone."""
        state = checker.state
        is_running = state.status == "running"
        findings = Findings() if is_running else checker.quick_findings()
        entries: Mapping[int, Entry] = checker.entries
        status = state.status
        reason = state.reason
        if findings:
            entries = {**entries, **findings.corrected_entries(checker.record, entries)}
            status = "failed" if findings.arrays or status == "failed" else "incomplete"
            reason = f"{reason}; then {findings}" if reason else str(findings)
        why_missing = "not stored yet" if is_running else state.reason
        chunks = range(checker.record.n_chunks)
        ledger = [entries.get(i) or Entry(i, "missing", why_missing) for i in chunks]
        return cls(status, reason, ledger, findings)

    @property
    def counts(self) -> dict[Fate, int]:
        """The number of chunks with each fate."""
        return count_fates(self.ledger, len(self.ledger))

    def describe(self) -> str:
        """Return the status with its reason."""
        return f"{self.status}: {self.reason}" if self.reason else self.status
