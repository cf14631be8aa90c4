"""Attaches the config's equilibrium to a run, when the run ends or whenever it appears later."""

import logging
import re
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress

import msgspec

from delta.config.equilibrium import EfitSettings
from delta.config.settings import Config
from delta.errors import DamageError, DeltaError, InputError
from delta.model.checksums import checksum
from delta.runtime.path_patterns import matching_paths
from delta.storage import Store, store_for
from delta.storage.equilibrium import read_attachment, read_maps, write_equilibrium
from delta.watch.config_watcher import ConfigWatcher
from delta.watch.shot_files import fingerprint_of

log = logging.getLogger(__name__)

# The equilibria of the latest few runs are looked for often, and those of some more seldom.
N_LATEST_RUNS = 3
LOOK_EVERY_S = 2.0
N_RUNS = 20
LOOK_AT_ALL_EVERY_S = 60.0
# These are the ids that --watch gives its runs.
_RUN_ID = re.compile(r"(\d{1,15})(?:-(\d{1,9}))?")


def find_version(config: Config, shot: int | None) -> str | None:
    """Return a fingerprint of the config's equilibrium and settings, or None if it is absent."""
    source = config.equilibrium
    if isinstance(source, EfitSettings):
        from delta.sources.equilibrium.efit import efit_version
        from delta.sources.mdsplus.session import NoSuchShotError

        try:
            version = efit_version(source, shot) if shot else None
        except NoSuchShotError:
            return None
    else:
        patterns = [source] if isinstance(source, str) else source or []
        paths = [path for pattern in patterns for path in matching_paths(pattern)]
        version = fingerprint_of(paths) if paths else None
    profile = fingerprint_of(matching_paths(config.te_profile)) if config.te_profile else None
    return version and checksum(msgspec.json.encode([version, config.correct_positions, profile]))


def attach_configured(config: Config, store: Store, run_id: str) -> None:
    """Give a run the config's equilibrium, unless it has that or one that a user has attached.

    Without that key, a run of `reanalyze` gets the one of its origin. A failure is only logged,
    since the run is whole without it.
    """
    if not store.keeps_documents:
        return
    try:
        if config.equilibrium:
            _attach_if_new(config, store, run_id)
        else:
            _inherit(store, run_id)
    except DeltaError as error:
        log.warning("run %s has no new equilibrium: %s", run_id, error)


def _attach_if_new(config: Config, store: Store, run_id: str) -> None:
    from delta.results.attach import attach_equilibrium
    from delta.results.open_equilibrium import read_equilibrium

    assert config.equilibrium
    record = store.record(run_id)
    version = find_version(config, record.header.shot)
    with suppress(DamageError):  # It is then written again.
        attachment = read_attachment(store, run_id, record)
        if attachment and (version is None or attachment.origin in ("", version)):
            return
    if version is None:
        raise InputError("it is not there yet: --watch looks for it, or use the command attach")
    done, remarks = attach_equilibrium(
        store,
        run_id,
        read_equilibrium(config.equilibrium, record.header.shot),
        correct_positions=config.correct_positions,
        te_profile=config.te_profile,
        origin=version,
    )
    log.info("run %s: %s", run_id, done)
    for remark in remarks:
        log.warning("run %s: %s", run_id, remark)


def _inherit(store: Store, run_id: str) -> None:
    record = store.record(run_id)
    origin = record.origin
    if origin is None or not store.has(origin.run_id) or read_attachment(store, run_id, record):
        return
    theirs = store.record(origin.run_id)
    attachment = read_attachment(store, origin.run_id, theirs)
    if attachment and theirs.started == origin.started:
        # Positions that the new run's config has changed are the user's last word.
        recorded = {channel.name: channel.R for channel in theirs.header.channels.streamed}
        moved = {c.name for c in record.header.channels.streamed if recorded.get(c.name) != c.R}
        positions = {name: R for name, R in attachment.positions.items() if name not in moved}
        maps = read_maps(store, origin.run_id, attachment)
        write_equilibrium(store, run_id, record, maps, positions, "")


class EquilibriumPoller:
    """Looks between shots for equilibria that have appeared or changed, on a thread of its own.

    It calls `on_change` with a shot's config and a run's id, once that has stopped changing.
    """

    def __init__(self, configs: ConfigWatcher, on_change: Callable[[Config, str], None]) -> None:
        self._configs = configs
        self._on_change = on_change
        self._executor = ThreadPoolExecutor(1, "equilibria")
        self._look: Future[dict[str, tuple[Config, str]]] | None = None
        self._look_at = self._look_at_all_at = 0.0
        self._seen: dict[str, str] = {}
        self._reported: dict[str, str] = {}
        self._logged_error = ""

    def poll(self) -> None:
        """Report what the last look has found, and begin the next if it is due. Never wait."""
        if self._look and self._look.done():
            look, self._look = self._look, None
            self._look_at = time.monotonic() + LOOK_EVERY_S
            try:
                self._report(look.result())
            except DeltaError as error:
                if str(error) != self._logged_error:
                    log.warning("equilibria cannot be looked for: %s", error)
                self._logged_error = str(error)
        now = time.monotonic()
        if self._configs.template.equilibrium and self._look is None and now >= self._look_at:
            is_all = now >= self._look_at_all_at
            self._look_at_all_at = now + LOOK_AT_ALL_EVERY_S if is_all else self._look_at_all_at
            changing = {
                run for run, version in self._seen.items() if self._reported.get(run) != version
            }
            self._look = self._executor.submit(self._find, is_all, changing)

    def close(self) -> None:
        """Wait for a look that is under way."""
        self._executor.shutdown()

    def _find(self, is_all: bool, changing: set[str]) -> dict[str, tuple[Config, str]]:
        with closing(store_for(self._configs.template.storage)) as store:
            matches = filter(None, map(_RUN_ID.fullmatch, store.run_ids()))
        runs = sorted((int(match[1]), int(match[2] or 1), match[0]) for match in matches)[-N_RUNS:]
        found = {}
        for age, (shot, _, run_id) in enumerate(reversed(runs)):
            if is_all or age < N_LATEST_RUNS or run_id in changing:
                config = self._configs.for_shot(shot)
                if version := find_version(config, shot):
                    found[run_id] = config, version
        return found

    def _report(self, found: dict[str, tuple[Config, str]]) -> None:
        for run_id, (config, version) in found.items():
            if self._seen.get(run_id) == version != self._reported.get(run_id):
                self._reported[run_id] = version
                self._on_change(config, run_id)
            self._seen[run_id] = version
        for run_id in list(self._seen)[: -2 * N_RUNS]:
            del self._seen[run_id]
            self._reported.pop(run_id, None)
