"""The errors that Delta expects, and helpers for their messages.

Each message gives the cause, then a colon, then the remedy.
"""

from collections.abc import Iterable
from difflib import get_close_matches
from signal import SIGINT, Signals


class DeltaError(Exception):
    """A failure that Delta can explain.

    The message gives the cause and then the remedy. Commands print it without a traceback. Catch
    this class to handle every expected failure, such as a broken link or a full disk.

    Attributes
    ----------
    exit_status : int
        The status with which a command exits after this error: 1, or 2 for an `InputError`.

    Examples
    --------
    >>> import delta
    >>> try:
    ...     raise delta.DeltaError("the disk is full: free some space")
    ... except delta.DeltaError as error:
    ...     print(error.exit_status, error)
    1 the disk is full: free some space
    """

    exit_status = 1


class InputError(DeltaError, ValueError):
    """A config, a file or an argument is wrong.

    Trying again does not help until the input is changed. This error is both a `DeltaError` and a
    `ValueError`.

    Attributes
    ----------
    exit_status : int
        The status with which a command exits after this error, which is 2.

    Examples
    --------
    >>> import numpy as np
    >>> import delta
    >>> try:
    ...     delta.analyze(np.ones((2, 100)), fs=1000.0, nfft=512)
    ... except delta.InputError as error:
    ...     print(error.exit_status, isinstance(error, ValueError))
    2 True
    """

    exit_status = 2


class UnknownNameError(InputError, KeyError):
    """A lookup by name, such as that of an analysis in a run, has found nothing."""

    __str__ = Exception.__str__  # KeyError's method would put quotes around the message.


class NoSuchRunError(InputError):
    """A store has no run with the requested id."""


class PrecisionError(InputError):
    """A result lies outside the range of the precision asked for."""


class ShortWindowError(InputError):
    """A time window is too short for two segments, and a lower `nfft` may fit.

    Parameters
    ----------
    cause : str
        The first part of the message.
    nfft : int, optional
        A segment length that fits, if there is one.
    argument : str
        How the caller's user gives an nfft, with ``%d`` in place of the number.
    """

    def __init__(self, cause: str, nfft: int | None = None, argument: str = "nfft=%d") -> None:
        super().__init__(cause, nfft, argument)

    def __str__(self) -> str:
        """Return the cause and the remedy."""
        cause, nfft, argument = self.args
        return f"{cause}: lengthen the window" + (f", or use {argument % nfft}" if nfft else "")

    def with_argument(self, argument: str) -> "ShortWindowError":
        """Return the same error for a user who gives an nfft in another way."""
        cause, nfft, _ = self.args
        return ShortWindowError(cause, nfft, argument)


class LinkError(DeltaError):
    """The connection or the stream between two roles has failed."""


class PeerError(LinkError):
    """The role at the other end of a hop has stopped or failed, and it knows the cause."""


class ServerError(DeltaError):
    """The server that holds a source cannot be reached. Trying again later may help."""


class StoreError(DeltaError):
    """A store could not be reached, written or read."""


class DamageError(StoreError):
    """A stored part of a run is missing, or does not read back as it was written.

    Attributes
    ----------
    damage : tuple of (str, str) or None
        For an array, its file and what is wrong with it, without the remedy.
    """

    damage: tuple[str, str] | None = None


class SupersededError(StoreError):
    """Another processor has resumed the run, so this one may no longer write it."""


class MachineError(DeltaError):
    """The machine cannot do the work, as when a library is missing. No chunk is at fault."""


class StalledError(MachineError):
    """A worker or a write has not come back, and the processor cannot go on without it."""


class StoppedError(DeltaError):
    """A signal has asked this process to stop.

    Parameters
    ----------
    by : int
        The number of the signal.
    detail : str
        Text to add to the message.
    """

    def __init__(self, by: int, detail: str = "") -> None:
        name = "Ctrl-C" if by == SIGINT else Signals(by).name
        super().__init__(f"interrupted by {name}; {detail}" if detail else f"interrupted by {name}")
        self.by = by


def describe(error: BaseException) -> str:
    """Return an error as one line for a ledger or a peer. An unexpected error keeps its type."""
    if isinstance(error, DeltaError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice of which `word` may be a misspelling, or None if none is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), by_lower, n=1, cutoff=0.7)
    return by_lower[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str], most: int = 12) -> str:
    """Return the remedy for an unknown name: the nearest valid name, or else a list of them.

    A list of more than `most` names is shortened.
    """
    names = list({choice.lower(): choice for choice in choices}.values())
    meant = nearest(word, names)
    if meant is not None:
        return f"did you mean {meant!r}?"
    if len(names) > most:
        names = [*names[:3], "...", names[-1]]
    return f"use one of {', '.join(names)}"
