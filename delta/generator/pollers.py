"""Looks for the shots that a generator under `--watch` has to send: in files, or on a server."""

import math
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from delta.config.source_settings import SourceSettings
from delta.runtime.path_patterns import files_in, matching_paths
from delta.runtime.stop import Stop
from delta.sources.kstar.recorded import linked_files
from delta.sources.shot_server import ShotServer, open_server
from delta.watch.config_watcher import ConfigWatcher
from delta.watch.journal import Journal
from delta.watch.loop import PendingShot
from delta.watch.shot_files import FileStability, find_shots, is_same_version

# This many of the latest finished shots are sent again if their samples change.
N_RECHECKED_SHOTS = 20
# A server is asked about its latest shots this often, and about the others one at a time.
ASK_EVERY_S = 0.5
N_LATEST_SHOTS = 2
ASK_OF_OLDER_EVERY_S = 60.0
MAX_SHOTS_BACK = 1000
# This is the version of a shot that is being followed. In the journal, it is never sent again.
FOLLOWED = "followed"


class FilePoller:
    """Looks for shots whose source files are new or changed, and are no longer being written."""

    def __init__(self, configs: ConfigWatcher, journal: Journal, first_shot: int) -> None:
        self._configs = configs
        self._journal = journal
        self._first_shot = first_shot
        self._stability = FileStability()
        # This has each source file's fingerprint, and the files that it linked to at that time.
        self._links: dict[Path, tuple[str, list[Path]]] = {}

    def candidates(self) -> dict[int, Path]:
        """Return the source file of each shot that is unsent, or is among the latest sent."""
        finished = self._journal.shots
        rechecked = list(finished)[-N_RECHECKED_SHOTS:]
        return {
            shot: path
            for shot, path in find_shots(self._configs.template.source.path).items()
            if shot >= self._first_shot and (shot not in finished or shot in rechecked)
        }

    def poll(self) -> Iterator[PendingShot]:
        """Yield the shots that are ready to be sent, each with the fingerprint of its files."""
        paths = self.candidates()
        still_s = self._configs.template.watch.still_s
        self._links = {path: self._links[path] for path in paths.values() if path in self._links}
        for shot, path in paths.items():
            fingerprint = self._fingerprint_with_links(path, still_s)
            if fingerprint and not is_same_version(self._journal.shots.get(shot), fingerprint):
                yield PendingShot(shot, fingerprint)

    def _fingerprint_with_links(self, path: Path, still_s: float) -> str | None:
        """Return the fingerprint of a file and those that it links to, or None while any changes.

        A KSTAR master file links to the files with the samples, which may arrive after it. Any
        other file has no links. Listing them opens the file, so that is done once for each version.
        """
        members = matching_paths(path)
        if members != [path] or path.is_dir():  # It stands for the files of a pattern or a folder.
            files = [file for each in members for file in files_in(each) or [each]]
            return self._stability.fingerprint(files, still_s, group=(path,))
        fingerprint = self._stability.fingerprint([path], still_s)
        if fingerprint is None:
            return None
        listed_for, links = self._links.get(path, (None, []))
        if listed_for != fingerprint:
            links = linked_files(path)
            self._links[path] = fingerprint, links
        return self._stability.fingerprint([path, *links], still_s)


class ServerPoller:
    """Looks for shots on the source's server that are new or changed.

    A server cannot list its shots. So the candidates run up to its current shot, from `first_shot`,
    or else from the journal's first, or else from the current one when the server first answers.
    """

    def __init__(
        self, configs: ConfigWatcher, journal: Journal, first_shot: int | None, stop: Stop
    ) -> None:
        self._configs = configs
        self._journal = journal
        self._first_shot = first_shot or min(journal.shots, default=None)
        self._stop = stop
        self._server: ShotServer | None = None
        self._settings: SourceSettings | None = None
        self._current = 0
        self._ask_at = 0.0
        # Each shot's version, when that was first seen, and when it was last seen.
        self._seen: dict[int, tuple[str | None, float, float]] = {}

    def candidates(self) -> Collection[int]:
        """Return the shots that the server may have, as far as it has been asked."""
        first = max(self._first_shot or math.inf, self._current - MAX_SHOTS_BACK)
        return range(int(min(first, self._current + 1)), self._current + 1)

    def poll(self) -> Iterator[PendingShot]:
        """Yield the shots that are ready to be sent, each with the fingerprint of its signals."""
        config = self._configs.template
        if time.monotonic() >= self._ask_at:
            self._ask(self._connect(config.source))
            self._ask_at = time.monotonic() + ASK_EVERY_S
        for shot, (version, since, seen_at) in sorted(self._seen.items()):
            sent = self._journal.shots.get(shot)
            if version is None or sent in (version, FOLLOWED):
                continue
            if config.source.follow and sent is None:
                yield PendingShot(shot, FOLLOWED)
            elif seen_at - since >= config.watch.still_s:
                yield PendingShot(shot, version)

    def forget(self, shot: int) -> None:
        """Drop what is known of a shot that has just been sent, since it may have grown."""
        self._seen.pop(shot, None)

    def close(self) -> None:
        """Close the connection."""
        if self._server:
            self._server.close()
        self._server = None

    def _connect(self, settings: SourceSettings) -> ShotServer:
        if self._server is None or settings != self._settings:
            self.close()
            self._server = open_server(settings, self._stop)
            self._settings = settings
            self._seen.clear()
        return self._server

    def _ask(self, server: ShotServer) -> None:
        self._current = server.current_shot() or 0
        self._first_shot = self._first_shot or self._current or None
        finished = self._journal.shots
        rechecked = list(finished)[-N_RECHECKED_SHOTS:]
        shots = [shot for shot in self.candidates() if shot not in finished or shot in rechecked]
        self._seen = {shot: self._seen[shot] for shot in shots if shot in self._seen}
        now = time.monotonic()
        due = set(shots[-N_LATEST_SHOTS:]) | set([s for s in shots if self._is_due(s, now)][:1])
        for shot in due:
            version = server.version(shot)
            previous, since, _ = self._seen.get(shot, (None, now, now))
            self._seen[shot] = version, since if version == previous else now, now

    def _is_due(self, shot: int, now: float) -> bool:
        """Return whether an older shot is unknown, is settling, or has long been left alone."""
        if shot not in self._seen:
            return True
        version, since, seen_at = self._seen[shot]
        is_settling = version is not None and seen_at - since < self._configs.template.watch.still_s
        return is_settling or now - seen_at >= ASK_OF_OLDER_EVERY_S
