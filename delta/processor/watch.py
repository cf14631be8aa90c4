"""Makes a run of each shot that is offered, on the same pools."""

import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib import import_module

from delta.analysis.resume import copy_result_settings, find_run_for_shot
from delta.analysis.shot_plan import check_config, plan_shot
from delta.config.hops import Hop, hops
from delta.config.loading import ConfigFile
from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.model.messages import Header
from delta.processor.role import analyse_stream, open_input
from delta.processor.run_setup import with_shot
from delta.processor.worker_pools import start_worker_pools
from delta.runtime.stop import Stop
from delta.storage import store_for
from delta.transport.helper_pool import HelperPool
from delta.watch.config_watcher import ConfigWatcher
from delta.watch.loop import PendingShot, WatchLoop
from delta.watch.upstream_poller import UpstreamPoller

log = logging.getLogger(__name__)

Finish = Callable[[Config, str, Stop], None]


def watch_processor(file: ConfigFile, finish: Finish, stop: Stop) -> None:
    """`finish` is called with each complete run's id."""
    configs = ConfigWatcher(file, _check, may_be_live=True)
    with start_worker_pools(first := configs.template) as workers:
        import_module("zarr")  # which would take a second of the first shot

        def analyse(due: PendingShot, own: Stop, helper_pool: HelperPool) -> None:
            config = configs.for_shot(due.shot)
            if _of_the_pools(config) != _of_the_pools(first):
                log.warning(
                    "the pools' sizes and placement change only when the processor restarts"
                )
            with (
                closing(store_for(config.storage)) as store,
                open_input(config, workers, own, helper_pool) as receiver,
            ):
                workers.require_device(config)
                header = with_shot(receiver.connect(), config)
                run_id, record = find_run_for_shot(store, header)
                if record:
                    config = copy_result_settings(record.settings, config)
                else:
                    config = copy_result_settings(
                        configs.prepare_shot(due.shot, partial(_fit, header)), config
                    )
                analyse_stream(config, workers, store, receiver, run_id, record or header, own)
            upstream.note_finished(due)
            finish(config, run_id, own)

        upstream = UpstreamPoller(configs, _upstream, "processor", stop)
        WatchLoop(configs, _upstream, stop).serve(upstream.poll, analyse)


def _check(config: Config) -> None:
    check_config(config)
    with closing(store_for(config.storage)) as store:
        store.require_writable()


def _fit(header: Header, config: Config) -> Config:
    plan_shot(config, header)
    return config


def _upstream(config: Config) -> list[Hop]:
    return [hops(own)[-1] for own in sender_configs(config)]


def _of_the_pools(config: Config) -> tuple[object, ...]:
    own = config.processor
    return own.stft_workers, own.kernel_workers, own.arrays, config.placement.processor.workers
