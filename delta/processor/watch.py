"""The processor under `--watch`, which makes a run of each offered shot with the same workers."""

import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from delta.analysis.resume import copy_result_settings, find_run_for_shot
from delta.analysis.shot_plan import check_config, plan_shot
from delta.config.hops import Hop, hops
from delta.config.loading import ConfigFile
from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.errors import DeltaError, StoppedError
from delta.model.messages import Header
from delta.processor.damage_poller import DamagedRun, DamagePoller
from delta.processor.detector import Detector
from delta.processor.equilibrium import EquilibriumPoller
from delta.processor.intake import open_input
from delta.processor.multi_receiver.shared_run import SharedRun, read_header
from delta.processor.multi_receiver.shares import require_shareable
from delta.processor.role import analyse_stream, repair_run
from delta.processor.run_setup import with_default_shot
from delta.processor.worker_pools import WorkerPools, start_worker_pools
from delta.runtime.stop import Stop
from delta.storage import Store, store_for
from delta.storage.record import Record
from delta.transport.helper_pool import HelperPool
from delta.watch.config_watcher import ConfigWatcher
from delta.watch.loop import PendingShot, WatchLoop
from delta.watch.upstream_poller import UpstreamPoller

log = logging.getLogger(__name__)

RunCallback = Callable[[Config, str, Stop], None]


def watch_processor(file: ConfigFile, finish: RunCallback, stop: Stop) -> None:
    """Analyse each shot that is offered, and call `finish` with each complete run's id."""
    configs = ConfigWatcher(file, _check_config, may_be_live=True)
    first_config = configs.template
    with Detector(stop) as detector, start_worker_pools(first_config) as workers:
        with closing(store_for(first_config.storage)) as store:
            store.preload()
        workers.require_device(first_config)

        def analyse(pending: PendingShot, shot_stop: Stop, helper_pool: HelperPool) -> None:
            config = configs.for_shot(pending.shot)
            if isinstance(pending, DamagedRun):
                _repair(config, workers, detector, pending.version, shot_stop)
                return
            if _pool_settings(config) != _pool_settings(first_config):
                log.warning(
                    "the pools' sizes and placement change only when the processor restarts"
                )
            workers.require_device(config)
            with closing(store_for(config.storage)) as store:
                serve = analyse_share if config.receivers > 1 else analyse_whole
                config, run_id = serve(pending, config, store, shot_stop, helper_pool)
            upstream.note_finished(pending)
            finish(config, run_id, shot_stop)

        def find_run(
            pending: PendingShot, config: Config, store: Store, header: Header
        ) -> tuple[Config, str, Record | None]:
            """Return the config for a stream, its run's id, and that run's record if it exists."""
            run_id, record = find_run_for_shot(store, header, config.diagnostic)
            if record:
                return copy_result_settings(record.settings, config), run_id, record
            prepared = configs.prepare_shot(pending.shot, partial(_require_plannable, header))
            return copy_result_settings(prepared, config), run_id, None

        def analyse_whole(
            pending: PendingShot, config: Config, store: Store, stop: Stop, helper_pool: HelperPool
        ) -> tuple[Config, str]:
            with open_input(config, workers, stop, helper_pool) as receiver:
                header = with_default_shot(receiver.connect(), config)
                config, run_id, record = find_run(pending, config, store, header)
                with detector.searching_after(config, run_id):
                    analyse_stream(config, workers, store, receiver, run_id, record or header, stop)
            return config, run_id

        def analyse_share(
            pending: PendingShot, config: Config, store: Store, stop: Stop, helper_pool: HelperPool
        ) -> tuple[Config, str]:
            header = read_header(config, workers, stop, helper_pool)
            config, run_id, _ = find_run(pending, config, store, header)

            def is_offered() -> bool:
                return pending.is_offered and pending in upstream.poll()

            run = SharedRun(config, workers, store, detector, stop, helper_pool, is_offered)
            return config, run.take_part(header, run_id)

        upstream = UpstreamPoller(configs, _input_hops, "processor", stop)
        damaged = DamagePoller(configs, detector, stop)

        def poll() -> list[PendingShot]:
            if first_config.receiver:  # The first receiver looks after the store.
                return list(upstream.poll())
            equilibria.poll()
            return list(upstream.poll()) or list(damaged.poll())

        with closing(EquilibriumPoller(configs, detector.search)) as equilibria:
            WatchLoop(configs, _input_hops, stop).serve(poll, analyse)


def _repair(
    config: Config, workers: WorkerPools, detector: Detector, run_id: str, stop: Stop
) -> None:
    """Repair a run as far as its own samples allow. The rest waits until its shot is offered."""
    try:
        with closing(store_for(config.storage)) as store, detector.searching_after(config, run_id):
            record = replace(store.record(run_id), run_id=run_id)
            workers.require_device(config)
            repair_run(copy_result_settings(record.settings, config), workers, store, record, stop)
    except StoppedError:
        raise
    except DeltaError as error:
        log.error("run %s is not whole until its shot is sent again: %s", run_id, error)


def _check_config(config: Config) -> None:
    check_config(config)
    with closing(store_for(config.storage)) as store:
        store.require_writable()
        require_shareable(config, store)


def _require_plannable(header: Header, config: Config) -> Config:
    """Return the config, or raise InputError if its analyses do not suit the stream."""
    plan_shot(config, header)
    return config


def _input_hops(config: Config) -> list[Hop]:
    return [hops(sender_config)[-1] for sender_config in sender_configs(config)]


def _pool_settings(config: Config) -> tuple[object, ...]:
    """Return the settings that cannot change while the worker pools run."""
    pools = config.processor
    return (
        pools.stft_workers,
        pools.kernel_workers,
        pools.arrays,
        config.placement.processor.workers,
    )
