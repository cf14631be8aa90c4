"""Chooses among the compiled builds of kernels/ at run time."""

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
    """The fastest that this processor has, unless DELTA_INSTRUCTION_SET names another."""
    usable = instruction_sets()
    name = os.environ.get("DELTA_INSTRUCTION_SET") or usable[0]
    if name not in usable:
        raise InputError(
            f"DELTA_INSTRUCTION_SET is {name!r}, which this processor cannot run: "
            f"unset it, or use {' or '.join(usable)}"
        )
    return name


def kernels(precision: Precision) -> ModuleType:
    return import_module(f"delta.spectral._{precision}_{instruction_set()}")
