"""A program that prints ADIOS2's version, and then the engines that it was built with."""

import ctypes
import sys
from contextlib import suppress

import numpy as np
from adios2 import bindings

from delta.errors import DeltaError
from delta.registry.engines import ENGINES
from delta.transport.adios.helper import Session

if __name__ == "__main__":
    # Python's bindings lack this list, but lead to the library that has it.
    library = ctypes.CDLL(sys.modules[bindings.ADIOS.__module__].__file__)
    count = ctypes.c_size_t()
    names = ctypes.POINTER(ctypes.c_char_p)()
    library.adios2_available_engines(ctypes.byref(count), ctypes.byref(names))
    print(bindings.__version__, *(names[i].decode() for i in range(count.value)))
    for name, spec in ENGINES.items():
        if spec.needs_build_check:  # The list leaves it out, even where it is there.
            with suppress(DeltaError):
                Session(name, np.empty(0, np.uint8))
                print(name)
