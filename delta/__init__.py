"""Stream a fusion experiment's measurements to a supercomputer and analyse them between shots.

The `delta-ecei` command runs the stream. The names in `__all__` are the public Python interface,
and every submodule is internal.

- `open_run` opens stored results as a `Run`, and `plot` draws a view of one.
- `list_runs` lists a store's runs, and finds those with a mode or an event.
- `open_shot` opens a shot's file, or any other source, as a labelled array.
- `open_equilibrium` reads the flux surfaces of a shot, as an `Equilibrium`.
- `analyze` computes spectra, coherence and the other analyses of samples in memory.
- `open_stream` returns a `Stream`, through which a running program sends its samples.
- `output` declares an analysis of your own, which is a function of a `Chunk`.
- `DeltaError` is raised for every failure that Delta can explain, and its subclass
  `InputError` for a wrong config, file or argument.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from delta.errors import DeltaError, InputError
from delta.model.version import __version__ as __version__

if TYPE_CHECKING:
    from delta.analysis.plugins.batch import Chunk
    from delta.analysis.plugins.declaration import output
    from delta.live.open_stream import open_stream
    from delta.live.stream import Stream
    from delta.physics.equilibrium.series import Equilibrium
    from delta.results.analyze import analyze
    from delta.results.open_equilibrium import open_equilibrium
    from delta.results.run import Run, open_run
    from delta.results.run_list import list_runs
    from delta.sources.open_shot import open_shot
    from delta.view.plot import plot

__all__ = [
    "Chunk",
    "DeltaError",
    "Equilibrium",
    "InputError",
    "Run",
    "Stream",
    "analyze",
    "list_runs",
    "open_equilibrium",
    "open_run",
    "open_shot",
    "open_stream",
    "output",
    "plot",
]

# These names are imported on first use, because every MPI rank imports this package and only
# readers of results need xarray.
_LAZY_MODULES = {
    "analyze": "delta.results.analyze",
    "list_runs": "delta.results.run_list",
    "open_equilibrium": "delta.results.open_equilibrium",
    "Equilibrium": "delta.physics.equilibrium.series",
    "open_run": "delta.results.run",
    "open_shot": "delta.sources.open_shot",
    "open_stream": "delta.live.open_stream",
    "output": "delta.analysis.plugins.declaration",
    "plot": "delta.view.plot",
    "Chunk": "delta.analysis.plugins.batch",
    "Run": "delta.results.run",
    "Stream": "delta.live.stream",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return getattr(import_module(_LAZY_MODULES[name]), name)
    raise AttributeError(f"module 'delta' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
