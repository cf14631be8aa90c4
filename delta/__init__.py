"""Stream a fusion experiment's measurements to a supercomputer and analyse them between shots.

The names in `__all__` are the public Python interface. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from delta.errors import DeltaError, InputError

if TYPE_CHECKING:
    from delta.analysis.plugins.batch import Chunk
    from delta.analysis.plugins.declaration import output
    from delta.live.open_stream import open_stream
    from delta.live.stream import Stream
    from delta.results.analyze import analyze
    from delta.results.run import Run, open_run
    from delta.sources.kstar.lazy import open_shot
    from delta.view.plot import plot

__version__ = "0.1.0"
__all__ = [
    "Chunk",
    "DeltaError",
    "InputError",
    "Run",
    "Stream",
    "analyze",
    "open_run",
    "open_shot",
    "open_stream",
    "output",
    "plot",
]

# Every MPI rank imports this package, and only readers of results need xarray.
_LAZY = {
    "analyze": "delta.results.analyze",
    "open_run": "delta.results.run",
    "open_shot": "delta.sources.kstar.lazy",
    "open_stream": "delta.live.open_stream",
    "output": "delta.analysis.plugins.declaration",
    "plot": "delta.view.plot",
    "Chunk": "delta.analysis.plugins.batch",
    "Run": "delta.results.run",
    "Stream": "delta.live.stream",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'delta' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
