"""`run`: the three roles as they would run on three machines, but on this one."""

import json
import logging
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec.structs import replace

from delta.chain.check import check_chain
from delta.chain.supervisor import supervise
from delta.children import python_module
from delta.config.loading import ConfigFile
from delta.config.settings import Config, Hop, hops
from delta.errors import InputError
from delta.files import require_writable_folder
from delta.machine import usable_cores
from delta.stop import Stop
from delta.storage.record import new_run_id
from delta.transport.control import listen

log = logging.getLogger(__name__)

MOST_WORKERS = 16
# Below the ports that the kernel hands to outgoing connections.
PORTS = range(20_000, 32_000, 2)
# Rank 0 mostly waits, so it needs no core of its own. MPICH allows that; Open MPI has to be asked.
OVERSUBSCRIBE = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def run_chain(
    file: ConfigFile,
    stop: Stop,
    *,
    run_id: str | None = None,
    ranks: int | None = None,
    pacing: Sequence[str] = (),
) -> str:
    """Returns the run's id. `pacing` is for the generator's command line."""
    config = file.load()
    check_chain(config, run_id, stop)
    run_id = run_id or new_run_id(config.shot)
    with ExitStack() as stack:
        arguments = file.arguments()
        with ExitStack() as reserved:
            for hop in hops(config):
                if hop.is_network:
                    own = f"params.Port={reserved.enter_context(_port(hop, config))}"
                else:
                    own = f"path={json.dumps(stack.enter_context(_folder(hop)))}"
                arguments += ["--set", f"{hop.key}.{own}"]
        python = python_module()
        commands = {"generator": [*python, "delta.generator", *arguments, *pacing]}
        if config.relay:
            commands["middleman"] = [*python, "delta.middleman", *arguments]
        launcher = _launcher(python, ranks or _default_ranks(config))
        commands["processor"] = [*launcher, "delta.processor", *arguments, f"--run-id={run_id}"]
        supervise(commands, stop, OVERSUBSCRIBE)
    return run_id


def _default_ranks(config: Config) -> int:
    return 1 + min(max(usable_cores() // config.processor.threads, 1), MOST_WORKERS)


def _launcher(python: list[str], ranks: int) -> list[str]:
    # The one beside Python belongs to the MPI that mpi4py was built for.
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    mpiexec = shutil.which("mpiexec", path=folders)
    if mpiexec is None:
        log.warning("mpiexec is not installed, so the processor uses threads: install MPICH")
        return python
    return [mpiexec, "-n", str(ranks), *python, "mpi4py.futures", "-m"]


@contextmanager
def _port(hop: Hop, config: Config) -> Iterator[int]:
    """The configured port, or else a free one. It is held, so that two hops get two."""
    configured = getattr(config, hop.key).params.port
    candidates = [configured] if configured else random.sample(PORTS, 50)
    for port in candidates:
        try:
            listener = listen(replace(hop, port=port))
        except InputError:
            if port == candidates[-1]:
                raise
        else:
            with listener:
                yield port
            return


@contextmanager
def _folder(hop: Hop) -> Iterator[str]:
    """A stream file of this run's own, which goes with it: the source can give it again."""
    parent = hop.file.parent
    require_writable_folder(parent, f"{hop.key}.path")
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=parent) as folder:
        yield folder
