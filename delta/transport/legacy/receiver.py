"""Receivers of the original Delta's stream.

Like a BP file, that stream is a series of ADIOS2 steps whose writer cannot be answered, so these
classes extend the BP receiver. They import `header` and `reader` late, because those need h5py.
"""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from delta.errors import LinkError
from delta.transport.addresses import resolve
from delta.transport.adios.engine import Step
from delta.transport.files.bp_receiver import BpReceiver
from delta.transport.outages import OutageError

log = logging.getLogger(__name__)


class DetectingReceiver(BpReceiver):
    """Reads Delta's own BP file, or the original Delta's if only that is in the hop's folder."""

    def _candidates(self) -> list[Path]:
        hop = self.hop
        if hop.is_only_hop:  # With the original's configs, a middleman may feed it all the same.
            return [hop.folder, hop.folder.with_name(f"{hop.name_prefix}.relay.bp")]
        return [hop.folder]

    def _read_stream(self) -> Iterator[Step | None]:
        while not self._find_file():
            if plain := self._find_plain():
                log.info("reading %s", plain)
                yield from self._read_plain(plain)
                return
            yield from self._pause()
        if self._file == self.hop.folder and (plain := self._find_plain()):
            log.warning("%s is passed over: to read it, give it as %s.path", plain, self.hop.key)
        yield from super()._read_stream()

    def _find_plain(self) -> Path | None:
        """Return the original Delta's file in the hop's folder, if there is one."""
        folder = self.hop.folder.parent
        if not ((folder / "md.idx").exists() or any(folder.glob("KSTAR_*"))):
            return None
        from delta.transport.legacy.header import find_plain_file

        return find_plain_file(folder, self._shot, self.hop.source)

    def _read_plain(self, file: Path | None) -> Iterator[Step | None]:
        """Yield the steps of one of the original's files, or with None those of its DataMan."""
        from delta.transport.legacy.reader import PlainReader

        reader = PlainReader(self._engines, file, self.hop.source, self._shot, self._stop)
        try:
            yield from reader.steps(self._header)
        except OutageError as error:
            raise LinkError(
                f"cannot read {file or self.hop} ({error}): check what feeds this hop"
            ) from None


class PlainReceiver(DetectingReceiver):
    """Reads only the original Delta's stream, from a BP file or from DataMan."""

    @property
    def sender_drops_acked(self) -> bool:
        """False, because the stream only seems live: it is a recorded shot of unknown length."""
        return False

    def expect(self, *arguments: Any, **options: Any) -> None:
        """Expect a stream. A resumed run waits only `redial_s`, as the writer may be long gone."""
        if self.hop.is_network and self._header is None:
            self.reconnect.note_contact()
        super().expect(*arguments, **options)

    def _check_location(self) -> None:
        if self.hop.is_network:
            resolve(self.hop)
        else:
            super()._check_location()

    def _candidates(self) -> list[Path]:
        return []

    def _read_stream(self) -> Iterator[Step | None]:
        return self._read_plain(None) if self.hop.is_network else super()._read_stream()
