"""How Delta's messages are laid out in ADIOS2's steps. Only a helper process imports this."""

from typing import Any

import numpy as np
from adios2 import bindings as adios
from numpy.typing import NDArray

from delta.errors import DeltaError
from delta.transport.adios.commands import Reply
from delta.transport.wire import MAX_MESSAGE_BYTES


class Steps:
    """An open ADIOS2 stream, whose steps have the uint8 variables `message` and `payload`.

    Only a chunk has a payload, which passes through the memory `shared` with the role. A subclass
    can lay steps out in another way, by overriding `put` and `get`.
    """

    def __init__(self, io: Any, engine: Any, shared: NDArray[np.uint8]) -> None:
        self._io = io
        self._engine = engine
        self._shared = shared
        self._message = np.empty(MAX_MESSAGE_BYTES // 2, np.uint8)
        self._variables: dict[str, Any] = {}

    def put(self, message: bytes, nbytes: int) -> None:
        """Write a step with a message and the first `nbytes` of the shared memory."""
        self._engine.BeginStep()
        self._put_variable("message", np.frombuffer(bytearray(message), np.uint8))
        if nbytes:
            self._put_variable("payload", self._shared[:nbytes])
        self._engine.EndStep()

    def put_probe(self) -> None:
        """Write a step that only shows a reader that steps get through."""
        self._engine.BeginStep()
        self._put_variable("probe", np.zeros(1, np.uint8))
        self._engine.EndStep()

    def get(self, timeout_s: float) -> Reply | None:
        """Read the next step, with no time limit if `timeout_s` is -1. Return None for a probe."""
        status = self._engine.BeginStep(adios.StepMode.Read, timeout_s)
        if status != adios.StepStatus.OK:
            return Reply(is_end=status != adios.StepStatus.NotReady)
        reply = None
        if not self._io.InquireVariable("probe"):
            message = self._get_variable("message", self._message).tobytes()
            reply = Reply(message=message, nbytes=len(self._get_variable("payload", self._shared)))
        self._engine.EndStep()
        return reply

    def skip(self) -> Reply:
        """Pass over the next step of a file, which must be there, without reading its data."""
        if self._engine.BeginStep(adios.StepMode.Read, 0.0) != adios.StepStatus.OK:
            return Reply(is_end=True)
        self._engine.EndStep()
        return Reply()

    def _put_variable(self, name: str, data: NDArray[Any]) -> None:
        shape = list(data.shape)
        start = [0] * data.ndim
        if name not in self._variables:
            self._variables[name] = self._io.DefineVariable(name, data, shape, start, shape)
        variable = self._variables[name]
        variable.SetShape(shape)
        variable.SetSelection((start, shape))
        self._engine.Put(variable, data, adios.Mode.Sync)

    def _get_variable(self, name: str, buffer: NDArray[np.uint8]) -> NDArray[np.uint8]:
        variable = self._io.InquireVariable(name)
        if not variable:
            return buffer[:0]
        shape = variable.Shape()
        if variable.Type() != "uint8_t" or len(shape) != 1 or shape[0] > len(buffer):
            raise DeltaError(f"a step's {name} is not Delta's")
        variable.SetSelection(([0], shape))
        self._engine.Get(variable, buffer[: shape[0]], adios.Mode.Sync)
        return buffer[: shape[0]]
