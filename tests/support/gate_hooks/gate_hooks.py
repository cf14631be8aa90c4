"""The half of tests/support/gate.py that runs inside the roles.

The test and the roles talk through files, in the folder that DELTA_TEST_GATE names.
"""

import fcntl
import math
import os
import time
from pathlib import Path

import delta

CHUNK_SIZE = 1000
POLL_INTERVAL_S = 0.05


def gate_file(name):
    """Return the path of a file in the gate's folder."""
    return Path(os.environ["DELTA_TEST_GATE"], name)


def first_held(name):
    """Return the first chunk that the "workers" or the "generators" must hold back."""
    try:
        return int(gate_file(name).read_text())
    except FileNotFoundError:
        return math.inf


@delta.output(unit="{}")
def first_sample(chunk):
    """Return each channel's first sample, as soon as the gate lets this chunk pass."""
    index = round(chunk.time[0] * chunk.fs / CHUNK_SIZE)
    if index >= first_held("workers"):
        with gate_file(f"held-{index}").open("a") as marker:
            # The lock ends with the process, so a killed worker is not taken for a waiting one.
            fcntl.flock(marker, fcntl.LOCK_SH)
            while index >= first_held("workers"):
                time.sleep(POLL_INTERVAL_S)
    return chunk.signal[:, 0]


def hold_generator():
    """Make this process's generator wait at the gate, just as it waits when it is paced."""
    from delta.generator.source_supplier import SourceSupplier
    from delta.model.chunkset import ChunkSet
    from delta.model.messages import ChunkData

    ungated_next = SourceSupplier.next
    ungated_due_in_s = SourceSupplier.due_in_s

    def gated_next(self, covered):
        limit = first_held("generators")
        self.is_held = limit < math.inf and not ChunkSet.below(limit) - covered
        if self.is_held:
            return None
        supplied = ungated_next(self, covered)
        if isinstance(supplied, ChunkData):
            gate_file(f"sent-{supplied.chunk.index}").touch()
        return supplied

    def gated_due_in_s(self):
        return POLL_INTERVAL_S if self.is_held else ungated_due_in_s(self)

    SourceSupplier.is_held = False
    SourceSupplier.next = gated_next
    SourceSupplier.due_in_s = gated_due_in_s
