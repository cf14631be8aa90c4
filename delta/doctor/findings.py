"""One line of the doctor's screen."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from delta.errors import DeltaError

# A note is a lack that the config, if there is one, can do without.
Verdict = Literal["ok", "note", "gap"]


class Finding(Struct, frozen=True):
    topic: str
    verdict: Verdict
    found: str
    remedy: str | None = None


def lack(topic: str, found: str, remedy: str, *, is_needed: bool) -> Finding:
    return Finding(topic, "gap" if is_needed else "note", found, remedy)


def refusal(topic: str, error: DeltaError) -> Finding:
    """A role's own words, which give the cause and then the remedy."""
    cause, _, remedy = str(error).rpartition(": ")
    if not cause or remedy.count(")") > remedy.count("("):  # that colon was the cause's own
        return Finding(topic, "gap", str(error))
    return Finding(topic, "gap", cause, remedy)


def tried(topic: str, attempt: Callable[[], str]) -> Finding:
    try:
        return Finding(topic, "ok", attempt())
    except DeltaError as error:
        return refusal(topic, error)
