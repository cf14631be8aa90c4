"""The choice, at run time, among the compiled builds of kernels/.

There is one build for each precision and instruction set.
"""

import os
from importlib import import_module
from types import ModuleType
from typing import Any, Literal

import numpy as np

from delta.errors import InputError
from delta.spectral._cpu import instruction_sets

Precision = Literal["single", "double"]

REAL: dict[Precision, np.dtype[Any]] = {"single": np.dtype("f4"), "double": np.dtype("f8")}
COMPLEX: dict[Precision, np.dtype[Any]] = {"single": np.dtype("c8"), "double": np.dtype("c16")}


def instruction_set() -> str:
    """Return the fastest instruction set of this CPU, or the one in DELTA_INSTRUCTION_SET."""
    usable = instruction_sets()
    name = os.environ.get("DELTA_INSTRUCTION_SET") or usable[0]
    if name not in usable:
        raise InputError(
            f"DELTA_INSTRUCTION_SET is {name!r}, which this processor cannot run: "
            f"unset it, or use {' or '.join(usable)}"
        )
    return name


def kernels(precision: Precision) -> ModuleType:
    """Return the compiled module for a precision and the chosen instruction set."""
    return import_module(f"delta.spectral._{precision}_{instruction_set()}")
