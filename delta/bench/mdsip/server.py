"""Carries the messages of MDSplus's protocol, mdsip, over TCP on loopback."""

import socket
import struct
import threading
import time
from contextlib import suppress
from typing import IO, Any, NamedTuple, Self

import numpy as np
from mdsthin import MdsException
from mdsthin.exceptions import TdiINVDTYDSC

from delta.bench.mdsip.evaluator import Context, Evaluator
from delta.bench.mdsip.trees import Trees
from delta.bench.mdsip.values import TEXT_CODE, TYPE_CODES, type_code

HEADER = struct.Struct("<iihBBBBbB8i")
IEEE_CLIENT = 2
MAX_DIMS = 8
# On the wire, real numbers have the codes of the old VAX types.
WIRE_CODES = {52: 10, 53: 11, 54: 12, 55: 13}
DTYPES = {code: name for name, own in TYPE_CODES.items() for code in (own, WIRE_CODES.get(own))}


class _Message(NamedTuple):
    value: Any
    n_arguments: int  # This counts the expression too.
    message_id: int


class StandInServer:
    """A server with a thread for each connection. Use it as a context manager.

    Attributes
    ----------
    address
        The value for `source.server`.
    trees
        What it serves.
    delay_s
        The time that it adds to every answer, as a distant server's round trip would.
    may_answer
        While this is clear, the server stalls.
    max_connections
        It hangs up on any connection beyond these.
    requests
        The expressions that it has been sent, if this is a list.
    waiting
        The connections whose request has not been answered yet.
    """

    def __init__(self, trees: Trees | None = None) -> None:
        self.trees = trees or Trees()
        self.delay_s = 0.0
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.max_connections = 256
        self.requests: list[str] | None = None
        self.waiting: set[socket.socket] = set()
        self._shared = Context()
        self._connections: set[socket.socket] = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._acceptor = threading.Thread(target=self._accept, name="mdsip", daemon=True)
        self._acceptor.start()

    def drop_connections(self) -> None:
        """Hang up on every client."""
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.drop_connections()
        self.may_answer.set()

    def _accept(self) -> None:
        with suppress(OSError):  # The listener has been shut down.
            while True:
                connection, _ = self._listener.accept()
                if len(self._connections) >= self.max_connections:
                    connection.close()
                    continue
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._connections.add(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        evaluator = Evaluator(self.trees, self._shared)
        with connection, connection.makefile("rb") as stream, suppress(OSError, struct.error):
            _receive(stream)  # This has the user's name.
            _send(connection, None, 1, 0)
            while True:
                request = _receive(stream)
                arguments = [_receive(stream).value for _ in range(request.n_arguments - 1)]
                self.waiting.add(connection)
                value, status = self._answer(evaluator, request.value, arguments)
                self.waiting.discard(connection)
                _send(connection, value, status, request.message_id)
        self._connections.discard(connection)

    def _answer(self, evaluator: Evaluator, text: str, arguments: list[Any]) -> tuple[Any, int]:
        if self.requests is not None:
            self.requests.append(text)
        if self.delay_s:
            time.sleep(self.delay_s)
        self.may_answer.wait()
        try:
            return evaluator.execute(text, arguments), 1
        except MdsException as error:
            return str(error), error.status
        except (TypeError, ValueError, IndexError) as error:  # NumPy has refused the operands.
            return str(error), TdiINVDTYDSC.status


def _receive(stream: IO[bytes]) -> _Message:
    header = HEADER.unpack(stream.read(HEADER.size))
    nbytes, _, _, n_arguments, _, message_id, code, _, n_dims, *dims = header
    payload = stream.read(nbytes - HEADER.size)
    if code == TEXT_CODE:
        return _Message(payload.decode(), n_arguments, message_id)
    value = np.frombuffer(payload, DTYPES[code]).reshape(dims[:n_dims][::-1])[()]
    return _Message(value, n_arguments, message_id)


def _send(connection: socket.socket, value: Any, status: int, message_id: int) -> None:
    code = length = 0
    shape: tuple[int, ...] = ()
    payload: Any = b""
    if isinstance(value, str):
        payload = value.encode()
        code, length = TEXT_CODE, len(payload)
    elif value is not None:
        array = np.asarray(value)
        array = array.astype(np.uint8) if array.dtype == bool else array
        code, length, shape = type_code(array), array.itemsize, array.shape
        payload = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    dims = [*shape[::-1], *[0] * MAX_DIMS][:MAX_DIMS]
    kind = WIRE_CODES.get(code, code), IEEE_CLIENT, len(shape)
    nbytes = HEADER.size + len(payload)
    connection.sendall(HEADER.pack(nbytes, status, length, 0, 0, message_id, *kind, *dims))
    connection.sendall(payload)
