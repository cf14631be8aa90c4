"""How the original Delta lays out its ADIOS2 steps. Only a helper process imports this."""

import time
from math import prod

import msgspec
import numpy as np
from adios2 import bindings as adios

from delta.errors import DeltaError
from delta.transport.adios.commands import Reply
from delta.transport.adios.steps import Steps
from delta.transport.legacy.commands import PlainStep

STREAM_ATTRS = "stream_attrs"
SAMPLE_TYPES = {"double": np.float64, "float": np.float32}


class PlainSteps(Steps):
    """An open stream whose steps each have one variable of volts, and no message.

    Between the role and its helper, a step's message is a `PlainStep` and its payload is float64.
    """

    def put(self, message: bytes, nbytes: int) -> None:
        """Write the volts in the shared memory as the step that `message` describes."""
        step = msgspec.json.decode(message, type=PlainStep)
        self._engine.BeginStep()
        if not self._variables:  # DataMan carries no attribute that is defined later.
            self._io.DefineAttribute(STREAM_ATTRS, step.stream_attrs)
        self._put_variable(step.variable, np.ndarray(step.shape, np.float64, self._shared))
        self._engine.EndStep()

    def get(self, timeout_s: float) -> Reply:
        """Read the next step's volts into the shared memory."""
        started_at = time.monotonic()
        status = self._engine.BeginStep(adios.StepMode.Read, timeout_s)
        if status != adios.StepStatus.OK:
            # DataMan gives the same answer to a time-out as to an end, but to an end at once.
            is_prompt = time.monotonic() - started_at < timeout_s
            return Reply(is_end=status != adios.StepStatus.NotReady and is_prompt)
        reply = Reply()
        if names := list(self._io.AvailableVariables()):
            variable = self._io.InquireVariable(names[0])
            shape = variable.Shape()
            dtype = SAMPLE_TYPES.get(variable.Type())
            if len(names) > 1 or not (dtype and 0 < 8 * prod(shape) <= len(self._shared) and shape):
                raise DeltaError(f"a step with {', '.join(names[:3])} is not the original Delta's")
            volts = np.ndarray(shape, np.float64, self._shared)
            buffer = volts if dtype is np.float64 else np.empty(shape, dtype)
            variable.SetSelection(([0] * len(shape), shape))
            self._engine.Get(variable, buffer, adios.Mode.Sync)
            if buffer is not volts:
                volts[...] = buffer
            attribute = self._io.InquireAttribute(STREAM_ATTRS)
            text = attribute.DataString()[0] if attribute else None
            step = PlainStep(names[0], tuple(shape), text, self._engine.CurrentStep())
            reply = Reply(message=msgspec.json.encode(step), nbytes=volts.nbytes)
        self._engine.EndStep()
        return reply
