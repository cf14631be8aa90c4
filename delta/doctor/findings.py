"""The result of one of `doctor`'s checks, and the usual ways to build one."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from delta.errors import DeltaError

# A "gap" would stop a role. A "note" is something missing that the roles can do without.
Verdict = Literal["ok", "note", "gap"]


class Finding(Struct, frozen=True):
    """The result of one check. `doctor --json` prints these fields under these names.

    Attributes
    ----------
    topic
        What was checked, such as "MPI" or "store".
    verdict
        Whether it is in order, or else how serious the problem is.
    found
        What the check has found, in words.
    remedy
        What the user can do about a problem, if that is known.
    """

    topic: str
    verdict: Verdict
    found: str
    remedy: str | None = None


def gap_or_note(topic: str, found: str, remedy: str, *, is_needed: bool) -> Finding:
    """Return the finding for something missing: a gap if a role needs it, and otherwise a note."""
    return Finding(topic, "gap" if is_needed else "note", found, remedy)


def gap_from_error(topic: str, error: DeltaError) -> Finding:
    """Return a gap in the words of an error, whose message has the form "cause: remedy"."""
    cause, _, remedy = str(error).rpartition(": ")
    is_colon_in_parentheses = remedy.count(")") > remedy.count("(")
    if not cause or is_colon_in_parentheses:
        return Finding(topic, "gap", str(error))
    return Finding(topic, "gap", cause, remedy)


def try_check(topic: str, check: Callable[[], str]) -> Finding:
    """Return "ok" with the text that `check` returns, or a gap if it raises a `DeltaError`."""
    try:
        return Finding(topic, "ok", check())
    except DeltaError as error:
        return gap_from_error(topic, error)
