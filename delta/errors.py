"""Expected failures. Each message gives the cause and then the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from signal import SIGINT, Signals


class DeltaError(Exception):
    """A failure that Delta can explain. Commands print it without a traceback."""

    exit_status = 1


class InputError(DeltaError, ValueError):
    """A config, file or argument is wrong."""

    exit_status = 2


class UnknownNameError(InputError, KeyError):
    """Something looked up by name is not there."""

    __str__ = Exception.__str__  # KeyError's would quote the message


class NoSuchRunError(InputError):
    """A store has no run of that id."""


class PrecisionError(InputError):
    """A result lies outside the range of the precision asked for."""


class LinkError(DeltaError):
    """A hop broke."""


class PeerError(LinkError):
    """The role at a hop's other end stopped or failed, and has the cause."""


class StoreError(DeltaError):
    """A store could not be reached, written or read."""


class StoppedError(DeltaError):
    """A signal asked this process to stop."""

    def __init__(self, by: int, besides: str = "") -> None:
        name = "Ctrl-C" if by == SIGINT else Signals(by).name
        super().__init__(f"interrupted by {name}" + (f"; {besides}" if besides else ""))
        self.by = by


def describe(error: BaseException) -> str:
    """One line for a ledger or a peer; an unexpected error keeps its type."""
    if isinstance(error, DeltaError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that the word may be a slip for."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower, n=1, cutoff=0.7)
    return by_lower[close[0]] if close else None


def suggest(word: str, choices: Iterable[str], most: int = 12) -> str:
    """The remedy for an unknown name: the nearest valid one, or else the valid ones."""
    names = list({choice.lower(): choice for choice in choices}.values())
    if (meant := nearest(word, names)) is not None:
        return f"did you mean {meant!r}?"
    if len(names) > most:
        names = [*names[:3], "...", names[-1]]
    return f"use one of {', '.join(names)}"
