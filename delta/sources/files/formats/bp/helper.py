"""A program that reads a BP file for its parent, into memory that the two share.

ADIOS2 holds the GIL, and can crash on a damaged file. The arguments are the file, and the
descriptors of a socket and of that memory. The program first sends the file's contents, and
then answers each request with None or an error's text.
"""

import mmap
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from itertools import product
from math import prod
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from adios2 import Adios, FileReader, bindings

from delta.errors import describe
from delta.sources.files.formats.bp import TIMEOUT_S

MIN_LINE_LENGTH = 2**9
TYPE_NAMES = {"float": "f4", "double": "f8", "float complex": "c8", "double complex": "c16"}


def _contents(file: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return each variable's type and its shape at each step, or its text; and the attributes."""
    variables: dict[str, Any] = {}
    for name, facts in file.available_variables().items():
        variable = file.inquire_variable(name)
        if facts["Type"] == "string":
            variables[name] = str(file.read(name))
        elif facts["SingleValue"] == "true" or facts["Shape"]:
            n_steps = int(facts["AvailableStepsCount"])
            shapes = [
                tuple(variable.shape(step) if facts["Shape"] else ()) for step in range(n_steps)
            ]
            variables[name] = _dtype(facts["Type"]), shapes
        else:  # This is a local array, which has no shape but that of each writer's block.
            blocks = file.all_blocks_info(name)
            if all(len(step) == 1 for step in blocks):
                counts = (step[0]["Count"].split(",") for step in blocks)
                variables[name] = _dtype(facts["Type"]), [tuple(map(int, each)) for each in counts]
    return variables, {name: file.read_attribute(name) for name in file.available_attributes()}


def _dtype(name: str) -> str:
    plain = TYPE_NAMES.get(name) or {"char": "i1", "long double": "g"}.get(name)
    return np.dtype(plain or name.removesuffix("_t")).str


def _is_compressed(path: str, variables: dict[str, Any]) -> bool:
    """Return whether a file is smaller than its values, since no reader is told its operators."""
    arrays = (each for each in variables.values() if isinstance(each, tuple))
    nbytes = sum(np.dtype(dtype).itemsize * sum(map(prod, shapes)) for dtype, shapes in arrays)
    return sum(file.stat().st_size for file in Path(path).iterdir()) < nbytes


def _lines(pieces: list[Any]) -> Iterator[Any]:
    """Cut pieces into their lines along the last axis, if those are long.

    ADIOS2 reads all that lies between a selection's first and last value. For a short time of
    every channel, that is the whole record.
    """
    for step, start, count in pieces:
        if len(count) < 2 or count[-1] < MIN_LINE_LENGTH:
            yield step, start, count
            continue
        for index in product(
            *(range(a, a + n) for a, n in zip(start[:-1], count[:-1], strict=True))
        ):
            yield step, [*index, start[-1]], [*[1] * len(index), count[-1]]


def _read(file: Any, name: str, pieces: Iterable[Any], memory: Any) -> None:
    """Read the pieces (step, start, count) of a variable, one after another, into the memory."""
    variable = file.inquire_variable(name)
    dtype = np.dtype(_dtype(variable.type()))
    offset = 0
    for step, start, count in pieces:
        values = np.frombuffer(memory, dtype, prod(count), offset)
        offset += values.nbytes
        variable.set_step_selection([step, 1])
        if count and not variable.shape():
            variable.set_block_selection(0)
        if count:
            variable.set_selection([start, count])
        file.engine.get(variable, values, bindings.Mode.Deferred if count else bindings.Mode.Sync)
    file.engine.perform_gets()


def main(path: str, socket: int, shared: int) -> None:
    """Serve the parent until it closes the socket."""
    connection = Connection(socket)
    # If the parent has died, nothing else ends a call that hangs.
    signal.alarm(2 * TIMEOUT_S)
    try:
        io = Adios().declare_io("source")
        # The default transport waits for the rest of a file that is cut short.
        io.add_transport("File", {"Library": "stdio"})
        file = FileReader(io, path)
        variables, attributes = _contents(file)
        is_compressed = _is_compressed(path, variables)
        connection.send((variables, attributes))
    except Exception as error:  # noqa: BLE001  (the parent reports it)
        connection.send(describe(error))
        return
    memory = b""
    while True:
        try:
            signal.alarm(0)
            name, pieces = connection.recv()
            signal.alarm(2 * TIMEOUT_S)
        except EOFError:
            return
        try:
            if len(memory) != (size := os.fstat(shared).st_size):
                memory = mmap.mmap(shared, size)  # type: ignore[assignment]
            # A compressed block would be decompressed again for each line.
            _read(file, name, pieces if is_compressed else _lines(pieces), memory)
            connection.send(None)
        except Exception as error:  # noqa: BLE001
            connection.send(describe(error))
            return


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
