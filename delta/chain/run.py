"""`run`: the three roles as they would run on three machines, but on this one."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from delta.chain.check import check_chain
from delta.chain.ports import free_port
from delta.chain.supervisor import supervise
from delta.config.hops import Hop, hops
from delta.config.legacy.flags import KSTAR_FLAG
from delta.config.loading import ConfigFile
from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.runtime.child_processes import python_module
from delta.runtime.files import locked, make_folder, remove_if_empty, require_writable_folder
from delta.runtime.machine import find_program, workers_that_fit
from delta.runtime.progress import print_line, progress
from delta.runtime.stop import Stop
from delta.storage.record import new_run_id
from delta.transport.addresses import listen
from delta.transport.network.window import MAX_AUTO_STREAMS
from delta.watch.shot_files import ANY_SHOT

log = logging.getLogger(__name__)

MAX_WORKERS = 16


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
    _supervise(file, config, run_id, ranks, pacing, stop)
    return run_id


def watch_chain(file: ConfigFile, stop: Stop, *, ranks: int | None, pacing: Sequence[str]) -> None:
    """Until a signal, or until a role fails."""
    _supervise(file, replace(file, shot=ANY_SHOT).load(), None, ranks, pacing, stop)


def _supervise(
    file: ConfigFile,
    config: Config,
    run_id: str | None,
    ranks: int | None,
    pacing: Sequence[str],
    stop: Stop,
) -> None:
    with role_commands(file, config, run_id, ranks) as commands, progress("stored") as report:
        for role, command in commands.items():
            command += pacing if role.startswith("generator") else ()
        supervise(commands, stop, report, print_line, is_endless=run_id is None)


@contextmanager
def role_commands(
    file: ConfigFile, config: Config, run_id: str | None, ranks: int | None
) -> Iterator[dict[str, list[str]]]:
    """Each role's command line, with ports and folders of this run's own.

    Without a run id they watch, and keep the config's folders, which a restart needs.
    """
    arguments = [*file.arguments(), *["--watch"] * (run_id is None)]
    with ExitStack() as stack:

        def lend_folder(key: str, parent: Path) -> None:
            if run_id is None:
                return
            folder = stack.enter_context(_folder(parent / f"run-{run_id}.{key}", f"{key}.path"))
            arguments.append(f"--set={key}.path={json.dumps(str(folder), ensure_ascii=False)}")

        senders = sender_configs(config)
        if any(own.relay for own in senders):
            lend_folder("spool", Path(config.spool.path))
        for own in senders:
            for hop in hops(own):
                key = f"senders.{own.sender}.{hop.key}" if own.sender else hop.key
                if not hop.is_network:
                    lend_folder(key, hop.file.parent)
                elif hop.settings.params.port is None:
                    arguments.append(f"--set={key}.params.Port={free_port(n_ports=_n_ports(hop))}")
                else:
                    listen(hop).close()
        python, commands = python_module(), {}
        for own in senders:
            for role in ("generator", "middleman") if own.relay else ("generator",):
                name, which = (
                    (f"{role} {own.sender}", [f"--sender={own.sender}"])
                    if own.sender
                    else (role, [])
                )
                commands[name] = [*python, f"delta.{role}", *arguments, *which]
        if file.is_original():  # it is to write the section that the processor reads
            commands["generator"].append(KSTAR_FLAG)
        launcher = _launcher(python, ranks or _default_ranks(config), config)
        commands["processor"] = [*launcher, "delta.processor", *arguments]
        commands["processor"] += [f"--run-id={run_id}"] if run_id else []
        yield commands


def _n_ports(hop: Hop) -> int:
    return len(hop.ports(MAX_AUTO_STREAMS if hop.settings.streams == "auto" else None))


def _default_ranks(config: Config) -> int:
    stft, kernels = config.processor.stft_workers, config.processor.kernel_workers
    if stft and kernels:
        return 1 + stft + kernels
    if count := config.placement.processor.workers.count:
        return 1 + count
    # A worker that waits for the store leaves its core to a second one.
    per_core = 2 if config.storage.spec.keeps_arrays else 1
    n_workers = min(per_core * workers_that_fit(config.processor.threads), MAX_WORKERS)
    return 1 + max(n_workers, 1 + (stft or kernels or 0))


def _launcher(python: list[str], ranks: int, config: Config) -> list[str]:
    mpiexec = find_program("mpiexec")
    if mpiexec is None:
        log.warning("mpiexec is not installed, so the processor uses threads: install MPICH")
        return python
    is_apart = config.processor.stft_workers or config.processor.kernel_workers
    return [mpiexec, "-n", str(ranks), *python, *([] if is_apart else ["mpi4py.futures", "-m"])]


@contextmanager
def _folder(folder: Path, key: str) -> Iterator[Path]:
    """For a stream file or a spool, which goes with this command: the source can give it again."""
    require_writable_folder(folder, key)
    make_folder(folder)
    with locked(folder, "end that run, or choose another --run-id"):
        own = folder / "chunks"
        shutil.rmtree(own, ignore_errors=True)  # what a killed run has left
        try:
            yield own
        finally:
            shutil.rmtree(folder)
            remove_if_empty(folder.parent)
