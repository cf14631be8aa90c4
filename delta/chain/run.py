"""The `run` command: starts the roles on this machine, as they would run on three machines."""

import json
import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from delta.chain.check import check_chain
from delta.chain.diagnostics import files_of, of_diagnostic, run_side_by_side
from delta.chain.ports import free_port
from delta.chain.repair import repair_if_source_is_gone
from delta.chain.supervisor import supervise
from delta.config.hops import Hop, chain_roles, hops
from delta.config.loading import ConfigFile
from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.errors import DeltaError
from delta.registry.engines import BUILT_IN_ENGINE
from delta.runtime.child_processes import python_module
from delta.runtime.files import locked, make_folder, remove_if_empty, require_writable_folder
from delta.runtime.machine import find_program, workers_that_fit
from delta.runtime.progress import print_line, progress
from delta.runtime.stop import Stop
from delta.storage.record import new_run_id
from delta.transport.addresses import listen
from delta.transport.adios.engine import MissingEngineError
from delta.transport.endpoints import open_receiver
from delta.transport.network.window import MAX_AUTO_STREAMS
from delta.watch.shot_files import ANY_SHOT

log = logging.getLogger(__name__)

MAX_DEFAULT_WORKERS = 16


def run_chain(
    file: ConfigFile,
    stop: Stop,
    *,
    run_id: str | None = None,
    ranks: int | None = None,
    pacing: Sequence[str] = (),
) -> str:
    """Check the config, run the roles until the shot is stored, and return the run's id.

    Parameters
    ----------
    file
        The config that every role loads.
    stop
        Once this has a reason, the roles are stopped.
    run_id
        The run to create or to resume. By default a new id is made.
    ranks
        The number of the processor's MPI ranks. By default it follows from the config and the CPUs.
    pacing
        The generator's flags that limit its rate, such as "--realtime".
    """
    config = file.load()
    if run_id and repair_if_source_is_gone(config, run_id, stop):
        return run_id
    try:
        check_chain(config, run_id, stop)
    except MissingEngineError:
        file = _with_engines_at_hand(file, config, stop)
        config = file.load()
        check_chain(config, run_id, stop)
    run_id = run_id or new_run_id(config.shot)
    others: dict[str, Callable[[Stop], None]] = {}
    for name, other in files_of(file, config).items():
        try:
            theirs = other.load()
            check_chain(theirs, f"{run_id}-{name}", stop)
        except DeltaError as error:
            raise of_diagnostic(name, error) from None
        others[name] = partial(_run_diagnostic, other, theirs, f"{run_id}-{name}", pacing)
    main = partial(_run_roles, file, config, run_id, ranks, pacing)
    run_side_by_side(main, others, stop, is_endless=False)
    return run_id


def watch_chain(file: ConfigFile, stop: Stop, *, ranks: int | None, pacing: Sequence[str]) -> None:
    """Run the roles with `--watch`, until a signal comes or a role fails. See `run_chain`."""
    file = _with_engines_at_hand(file, replace(file, shot=ANY_SHOT).load(), stop)
    config = replace(file, shot=ANY_SHOT).load()
    others: dict[str, Callable[[Stop], None]] = {
        name: partial(_run_diagnostic, other, replace(other, shot=ANY_SHOT).load(), None, pacing)
        for name, other in files_of(file, config).items()
    }
    main = partial(_run_roles, file, config, None, ranks, pacing)
    run_side_by_side(main, others, stop, is_endless=True)


def _with_engines_at_hand(file: ConfigFile, config: Config, stop: Stop) -> ConfigFile:
    """Return the file with the built-in engine on each hop whose engine ADIOS2 lacks.

    Both ends of every hop are started here, so no peer expects the other engine.
    """
    overrides = []
    for key, hop in _hops_by_key(config).items():
        if hop.spec.needs_build_check and hop.spec.has_control_connection:
            try:
                open_receiver(hop, stop, None).close()
            except MissingEngineError:
                log.warning(
                    "%s uses the engine %s, because this ADIOS2 has no %s: PyPI's lacks it, and "
                    "conda-forge's has it",
                    *(key, BUILT_IN_ENGINE, hop.engine),
                )
                overrides.append(f"{key}.engine={BUILT_IN_ENGINE}")
    return replace(file, overrides=[*file.overrides, *overrides])


def _run_diagnostic(
    file: ConfigFile, config: Config, run_id: str | None, pacing: Sequence[str], stop: Stop
) -> None:
    """Run a further diagnostic's roles, with one worker, and with its name before their lines."""
    with role_commands(file, config, run_id, ranks=2) as commands:
        commands["generator"].extend(pacing)
        supervise(
            commands,
            stop,
            lambda _done, _total: None,
            lambda line: print_line(f"{config.diagnostic}: {line}"),
            is_endless=run_id is None,
        )


def _run_roles(
    file: ConfigFile,
    config: Config,
    run_id: str | None,
    ranks: int | None,
    pacing: Sequence[str],
    stop: Stop,
) -> None:
    with role_commands(file, config, run_id, ranks) as commands, progress("stored") as report:
        for name, command in commands.items():
            if name.startswith("generator"):
                command.extend(pacing)
        supervise(commands, stop, report, print_line, is_endless=run_id is None)


@contextmanager
def role_commands(
    file: ConfigFile, config: Config, run_id: str | None, ranks: int | None
) -> Iterator[dict[str, list[str]]]:
    """Yield each role's command line, with ports and temporary folders for this run alone.

    With several senders, a role's name ends with that of its sender, as in "generator GT", and
    with several receivers a processor's ends with its number. Without a `run_id`, the roles get
    `--watch` and keep the config's folders, which a restart needs.
    """
    python = python_module()
    with ExitStack() as folders:
        common = [] if run_id else ["--watch"]
        if run_id:
            common += _folder_overrides(config, run_id, folders)
        common += _port_overrides(config)

        commands = {}
        for sender_config in sender_configs(config):
            for role in chain_roles(sender_config)[:-1]:
                command = [*python, f"delta.{role}", *file.arguments(role), *common]
                if sender := sender_config.sender:
                    commands[f"{role} {sender}"] = [*command, f"--sender={sender}"]
                else:
                    commands[role] = command
        launcher = _mpi_launcher(python, ranks or _default_ranks(config), config)
        processor = [*launcher, "delta.processor", *file.arguments("processor"), *common]
        processor += [f"--run-id={run_id}"] if run_id else []
        if config.receivers == 1:
            commands["processor"] = processor
        else:
            for number in range(config.receivers):
                commands[f"processor {number}"] = [*processor, f"--receiver={number}"]
        yield commands


def _hops_by_key(config: Config) -> dict[str, Hop]:
    """Return the hops of all senders, each under the dotted key of its section in the config."""
    prefix = f"diagnostics.{config.diagnostic}." if config.diagnostic else ""
    return {
        f"senders.{hop.sender}.{hop.key}" if hop.sender else prefix + hop.key: hop
        for sender_config in sender_configs(config)
        for hop in hops(sender_config)
    }


def _folder_overrides(config: Config, run_id: str, folders: ExitStack) -> Iterator[str]:
    """Yield `--set` flags that put the spool and stream files into folders that `folders` owns."""
    parents = {}
    if any(sender_config.relay for sender_config in sender_configs(config)):
        parents["spool"] = Path(config.spool.path)
    for key, hop in _hops_by_key(config).items():
        if not hop.is_network:
            parents[key] = hop.folder.parent
    for key, parent in parents.items():
        temporary = _temporary_folder(parent / f"run-{run_id}.{key}", f"{key}.path")
        folder = folders.enter_context(temporary)
        yield f"--set={key}.path={json.dumps(str(folder), ensure_ascii=False)}"


def _port_overrides(config: Config) -> Iterator[str]:
    """Yield `--set` flags that give free ports to hops without a `Port`, and check the others."""
    for key, hop in _hops_by_key(config).items():
        if not hop.is_network:
            continue
        if hop.settings.params.port is None:
            n_streams = MAX_AUTO_STREAMS if hop.settings.streams == "auto" else None
            yield f"--set={key}.params.Port={free_port(n_ports=len(hop.ports(n_streams)))}"
        else:
            listen(hop).close()  # This raises an error if the port is taken.


def _default_ranks(config: Config) -> int:
    """Return the number of MPI ranks for a processor: one that receives, and the workers."""
    n_stft = config.processor.stft_workers
    n_kernel = config.processor.kernel_workers
    if n_stft and n_kernel:
        return 1 + n_stft + n_kernel
    if count := config.placement.processor.workers.count:
        return 1 + count
    # A worker that waits for the store leaves its core to a second one.
    per_core = 2 if config.storage.spec.keeps_arrays else 1
    n_workers = min(per_core * workers_that_fit(config.processor.threads), MAX_DEFAULT_WORKERS)
    n_workers //= config.receivers
    # If one pool's size is given, the other pool needs at least one more worker.
    min_workers = (n_stft or n_kernel or 0) + 1
    return 1 + max(n_workers, min_workers)


def _mpi_launcher(python: list[str], ranks: int, config: Config) -> list[str]:
    """Return the processor's command line up to its module's name. `python` ends with "-m"."""
    mpiexec = find_program("mpiexec")
    if mpiexec is None:
        log.warning("mpiexec is not installed, so the processor uses threads: install MPICH")
        return python
    launcher = [mpiexec, "-n", str(ranks), *python]
    if config.processor.stft_workers or config.processor.kernel_workers:
        return launcher  # The processor divides the ranks between its two pools itself.
    return [*launcher, "mpi4py.futures", "-m"]


@contextmanager
def _temporary_folder(folder: Path, key: str) -> Iterator[Path]:
    """Lock `folder`, yield an unused path in it for a spool or a stream, and delete it afterwards.

    Nothing is lost by that, because the source can be read again. `key` is the setting that errors
    name.
    """
    require_writable_folder(folder, key)
    make_folder(folder)
    with locked(folder, "end that run, or choose another --run-id"):
        chunks = folder / "chunks"
        shutil.rmtree(chunks, ignore_errors=True)  # A killed run may have left some.
        try:
            yield chunks
        finally:
            shutil.rmtree(folder)
            remove_if_empty(folder.parent)
