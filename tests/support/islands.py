"""A stored shot with an island, and equilibria whose surfaces are known in closed form."""

from freeqdsk import geqdsk

import delta
from delta.results.attach import attach_equilibrium
from delta.results.derive import derive_documents
from delta.sources.kstar.island_shots.files import diagnostics_of, write_island_shot
from delta.sources.kstar.island_shots.surfaces import geqdsk_content
from delta.sources.kstar.island_shots.truth import Island
from delta.storage import store_at
from tests.support.records import stored_run

ISLAND = Island()
# This is the vacuum field times R for the simulator's TF current of 18 kA.
F = 3.2256


def write_gfile(path, island=ISLAND, shot=22290, change=None):
    """Write an island's equilibrium. `change` gives new values from the file's others."""
    content = geqdsk_content(island, F)
    with path.open("w") as file:
        geqdsk.write(content | (change(content) if change else {}), file, shot=shot, time=50)
    return path


def store_island_shot(folder, store="runs"):
    """Store 0.1 s of a 2/1 island as the runs `mirnov`, `dalpha` and `ecei`. Return its files."""
    files = write_island_shot(folder / "ECEI.022290.GT.h5", 6, ISLAND)
    ecei = {"source": {"kind": "kstar_ecei", "path": files.ecei}, "analysis": ["auto_power"]}
    storage = {"backend": "local", "path": store}
    for run_id, settings in (diagnostics_of(files, ISLAND) | {"ecei": ecei}).items():
        stored_run(folder, run_id=run_id, shot=22290, storage=storage, **settings).close()
    attach_equilibrium(store_at(folder / store), "ecei", delta.open_equilibrium(files.equilibrium))
    derive_documents(store_at(folder / store), "ecei", should_detect=True)
    return files
