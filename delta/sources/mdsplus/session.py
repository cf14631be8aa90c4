"""One connection to an MDSplus server, with the server's errors in Delta's words."""

import logging
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from math import ceil, inf
from typing import Any, NamedTuple

import mdsthin

from delta.config.server_settings import Address
from delta.errors import InputError, MachineError, ServerError

# The connections of one server process share their open tree and its time context. After this
# call, no other client can change ours, and we cannot change theirs.
USE_PRIVATE_CONTEXT = "TreeShr->TreeUsePrivateCtx(val(1))"
# These stand for GetSegment, GetNumSegments and GetSegmentInfo. Like TreeOpen, those are public
# functions, whose table `mdsip -m` swaps at each request without a lock. Requests that overlap then
# fail at random, or crash the server. So only private functions and the C library are called.
PRIVATE_FUNCTIONS = (
    'fun private _segment(as_is _node, in _k) {_n=getnci(_node,"NID_NUMBER"); _x=_t=_f=*;'
    " TreeShr->TreeGetSegment(val(_n),val(_k),xd(_x),xd(_t));"
    " if_error(TreeShr->TreeGetSegmentScale(val(_n),xd(_f)),0);"
    " return(kind(_f) ? make_signal(_f,_x,_t) : make_signal(_x,*,_t));}",
    'fun private _n_segments(as_is _node) {_n=getnci(_node,"NID_NUMBER"); _count=0;'
    " TreeShr->TreeGetNumSegments(val(_n),ref(_count)); return(_count);}",
    'fun private _n_unfilled(as_is _node) {_n=getnci(_node,"NID_NUMBER"); _dims=0*ramp(8);'
    " _type=0; _rank=0; _filled=0; TreeShr->TreeGetSegmentInfo("
    "val(_n),val(-1),ref(_type),ref(_rank),ref(_dims),ref(_filled));"
    " return(_rank == 1 ? _dims[0]-_filled : 0);}",
)
MAX_SHOT = 2**31 - 1


class DroppedError(ServerError):
    """A connection could not be made, or has broken or stalled. Its message is only the cause."""


class EvaluationError(InputError):
    """The server has answered a request with an error.

    Attributes
    ----------
    code
        MDSplus's name for the error, such as "TreeNNF".
    """

    def __init__(self, error: Exception) -> None:
        super().__init__(f"the server says {error}")
        self.code = type(error).__name__


class NoSuchShotError(InputError):
    """A tree has no pulse file for the shot."""


class Pulse(NamedTuple):
    """One shot of one tree."""

    tree: str
    shot: int


class _Connection(mdsthin.Connection):  # type: ignore[misc]
    """mdsthin's connection, made in two steps, and without its change to the program's logging."""

    def __init__(self, url: str, timeout_s: float, ssh_arguments: list[str]) -> None:
        # mdsthin calls logging.basicConfig, which does nothing while there is a handler.
        placeholder = logging.NullHandler()
        logging.root.addHandler(placeholder)
        try:
            super().__init__(url, timeout_s, ssh_subprocess_args=ssh_arguments)
        finally:
            logging.root.removeHandler(placeholder)

    def connect(self) -> None:
        """Do nothing, since the base class calls this before there is an object to close."""

    def dial(self) -> None:
        """Connect, and log in."""
        super().connect()

    def disconnect(self) -> None:
        """Close the connection, also if ssh has ended."""
        for _ in range(2):  # The first try may fail to flush the pipe to ssh.
            with suppress(OSError):
                super().disconnect()


class Session:
    """A connection that one thread uses. Any method may raise DroppedError.

    Parameters
    ----------
    address
        The server.
    timeout_s
        How long the server may be silent after a request.

    Attributes
    ----------
    round_trip_s
        The shortest time that any request has taken.
    """

    def __init__(self, address: Address, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self.round_trip_s = inf
        with ExitStack() as stack:
            self._ssh_log = None
            arguments = []
            if address.is_ssh:
                self._ssh_log = stack.enter_context(tempfile.NamedTemporaryFile(prefix="delta-"))
                arguments = _ssh_arguments(self._ssh_log.name, timeout_s)
            self._connection = _Connection(address.url, timeout_s, arguments)
            stack.callback(self._connection.disconnect)
            try:
                with self._translating():
                    self._connection.dial()
            except EvaluationError:
                raise DroppedError("it refuses this user or this machine") from None
            self.get("".join(PRIVATE_FUNCTIONS) + USE_PRIVATE_CONTEXT)
            self._resources = stack.pop_all()

    def get(self, expression: str, *arguments: Any) -> Any:
        """Return the value of a TDI expression, or None if it has none.

        Each argument takes the place of a `$` in the expression.
        """
        started = time.monotonic()
        with self._translating():
            reply = self._connection.get(expression, *arguments)
        self.round_trip_s = min(self.round_trip_s, time.monotonic() - started)
        return reply.data()

    def open(self, pulse: Pulse, section: str = "source") -> None:
        """Open a tree for reading, or raise InputError, which names the config's `section`."""
        try:
            status = int(self.get("TreeShr->TreeOpen($,val($),val(1))", *pulse))
            if not status & 1:
                raise EvaluationError(mdsthin.getException(status)())
        except EvaluationError as error:
            if error.code in ("TreeFOPENR", "TreeFILE_NOT_FOUND"):
                raise NoSuchShotError(
                    f"the tree {pulse.tree} has no shot {pulse.shot}: check the shot number, and "
                    f"{section}.tree"
                ) from None
            if error.code == "TreeNOPATH":
                raise InputError(
                    f"there is no tree {pulse.tree}: check {section}.tree and {section}.server"
                ) from None
            raise InputError(
                f"shot {pulse.shot} of the tree {pulse.tree} does not open ({error}): ask those "
                "who run the server"
            ) from None

    @contextmanager
    def opened(self, pulse: Pulse) -> Iterator[None]:
        """Have a tree open within the block."""
        self.open(pulse)
        yield
        self.get("TreeShr->TreeClose($,val($))", *pulse)

    def close(self) -> None:
        """Close the connection."""
        self._resources.close()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except mdsthin.MdsException as error:
            raise EvaluationError(error) from None
        except TimeoutError:
            raise DroppedError(f"no answer within {self._timeout_s:g} s") from None
        # mdsthin reports the end of ssh, and bytes of another protocol, in several ways.
        except (OSError, ValueError, KeyError, IndexError, MemoryError, zlib.error) as error:
            raise DroppedError(self._cause(error)) from None

    def _cause(self, error: Exception) -> str:
        if self._ssh_log is None:
            if isinstance(error, OSError):
                return (error.strerror or str(error)).lower()
            return "its answer is not that of an MDSplus server"
        self._ssh_log.seek(0)
        lines = self._ssh_log.read().decode(errors="replace").strip().splitlines()
        if lines:
            return "ssh says " + " ".join(line.strip() for line in lines[-2:]).rstrip(".")
        return f"the server behind ssh has ended, or was silent for {self._timeout_s:g} s"


def _ssh_arguments(log_path: str, timeout_s: float) -> list[str]:
    """Return the options that make ssh check the host's key, and never ask for anything."""
    if not shutil.which("ssh"):
        raise MachineError("ssh is not installed: install OpenSSH's client, or connect over TCP")
    # These outrank the user's own configuration of ssh.
    options = (
        "StrictHostKeyChecking=yes",
        "BatchMode=yes",
        f"ConnectTimeout={ceil(timeout_s)}",
        f"ServerAliveInterval={ceil(timeout_s)}",
    )
    return ["-T", "-E", log_path, *(f"-o{option}" for option in options)]
