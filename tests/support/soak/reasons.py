"""Holds the reasons in a ledger against the faults that were really injected."""

import re

from delta.storage.samples import SAMPLES

SENDER_PREFIX = re.compile(r"(?:without )?the sender ([AB]): ")
# These can keep a sender from the processor for a while.
OUTAGES = {"kill", "terminate", "freeze", "cut", "cut_data", "stall", "flip_link", "fill_disk"}
OUTAGES |= {"offer_other_version", "copy_again", "lose_sender"}


def is_true(reason, chunk, strikes):
    """Return whether a reason names causes, and each of them has really struck this chunk."""
    first, *rest = SENDER_PREFIX.split(reason or "")
    clauses = [(None, first), *zip(rest[::2], rest[1::2], strict=True)]
    verdicts = [
        _is_true_clause(clause, _History(chunk, sender, strikes))
        for sender, text in clauses
        for clause in text.split("; ")
        if clause and not re.fullmatch(r"the sender [AB] was \d+ s late", clause)
    ]
    return bool(verdicts) and all(verdicts)


def _is_true_clause(clause, history):
    """Return whether a single cause is true. One that is not known here is not."""
    if clause == "damaged in the store: its ledger entry":
        return history.was_flipped("ledger")
    if match := re.fullmatch(r"damaged in the store: (.*)", clause):
        return all(map(history.was_flipped, match[1].split(", ")))
    if match := re.search(r"shot([AB]?)\.npy has changed while it was being sent", clause):
        return history.was_due_at("change_source", "copy_again", sender=match[1])
    if match := re.search(r"corrupt in the spool \S*/spool/(producer|middleman)([AB]?)/", clause):
        return history.was_flipped_in_spool(*match.groups())
    if re.search(r"buffer overflowed, and cannot use \S+ \(No space left", clause):
        return history.was_due_at("fill_disk", target="spool")
    if "the producer no longer has the samples" in clause:
        is_killed = history.was_due_at("kill_producer", target="with its sender")
        return is_killed or history.was_lost_after_ack()
    if "the middleman no longer has the samples" in clause:
        return history.was_lost_after_ack()
    if clause == "the producer ended without closing its stream":
        return history.was_due_at("kill_producer")
    # The cause comes with the stream's end, and only for a chunk that is not yet in the ledger.
    if history.sender and clause == "it left them out":
        roles = "producer", "middleman"
        is_corrupt = any(history.was_flipped_in_spool(role, history.sender) for role in roles)
        return is_corrupt or history.was_due_at("fill_disk", target="spool")
    if history.sender and re.search(r"lost the sender|it is late|it has not connected", clause):
        return history.was_due_at(*OUTAGES)
    return False


class _History:
    """What was done to one chunk, and to one sender's chain unless `sender` is None."""

    def __init__(self, chunk, sender, strikes):
        self.chunk = chunk
        self.sender = sender
        self._strikes = strikes

    def was_flipped(self, part):
        flips = (strike.flip for strike in self._strikes if strike.flip)
        return any(flip.part == part and self.chunk in flip.chunks for flip in flips)

    def was_lost_after_ack(self):
        return self.was_flipped(SAMPLES)

    def was_flipped_in_spool(self, role, sender):
        return self.sender in (None, sender) and any(
            (strike.fault.kind, strike.fault.target, strike.fault.sender)
            == ("flip_spool", role, sender)
            and self.chunk in strike.chunks
            for strike in self._strikes
        )

    def was_due_at(self, *kinds, target=None, sender=None):
        """Return whether such a fault struck while the chunk was still needed."""
        sender = self.sender if sender is None else sender
        return any(
            strike.fault.kind in kinds
            and target in (None, strike.fault.target)
            and (sender in (None, strike.fault.sender) or strike.fault.kind == "fill_disk")
            and (self.chunk not in strike.stored or self.was_lost_after_ack())
            for strike in self._strikes
        )
