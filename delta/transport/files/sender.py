"""The base class of the senders that write a stream into a folder.

The folder's manifest records which stream it holds, and whether its sender is alive.
"""

from abc import abstractmethod

from delta.errors import InputError, LinkError
from delta.model.messages import Header
from delta.runtime.files import locked, make_folder, require_writable_folder
from delta.transport.files.copies import MessageCopies
from delta.transport.files.manifest import MANIFEST_FILE
from delta.transport.files.replacement import set_aside
from delta.transport.outages import OutageError
from delta.transport.sender import ChunkSupplier, Sender, wait_for_header


class OccupiedError(InputError):
    """A file engine's folder holds another stream."""


class FolderSender(Sender):
    """A sender that locks its output folder, and refuses one that holds another stream."""

    def _open(self) -> None:
        folder = self.hop.folder
        require_writable_folder(folder, f"{self.hop.key}.path")
        self._copies = MessageCopies(folder)
        is_deltas = (folder / MANIFEST_FILE).exists() or self._copies.header()
        if not is_deltas and any(folder.glob("[!.]*")):
            raise self._occupied_error()

    def _deliver(self, supplier: ChunkSupplier) -> None:
        # The header comes first, so that a sender that is stopped while it waits leaves no file.
        header = wait_for_header(supplier, self._stop)
        if_locked = f"end that sender, or change {self.hop.key}.path"
        try:
            if self._replaces(self._copies.header(), header):
                with locked(self.hop.folder, if_locked):
                    set_aside(self.hop.folder)
            make_folder(self.hop.folder)
            with locked(self.hop.folder, if_locked):
                self._write_stream(header, supplier)
        except (OSError, OutageError) as error:
            raise LinkError(
                f"cannot write {self.hop.folder} ({error}): check the disk, and start again"
            ) from None
        finally:
            supplier.pause()

    @abstractmethod
    def _write_stream(self, header: Header, supplier: ChunkSupplier) -> None:
        """Write the header, the missing chunks and the end into the locked folder."""

    def _replaces(self, earlier: Header | None, header: Header) -> bool:
        """Return whether `--watch` is sending a new version of the file that the folder holds."""
        # Under `delete_stored`, the old stream's receiver would delete the new one's chunks.
        if not earlier or self._helper_pool is None or self.hop.settings.delete_stored:
            return False
        is_same_file = not header.timebase.is_live and earlier.settings == header.settings
        return is_same_file and not earlier.is_same_source(header)

    def _require_same_stream(self, earlier: Header | None, header: Header) -> None:
        """Raise OccupiedError if the header that was found in the folder is of another stream."""
        if earlier and not header.is_same_source(earlier):
            raise self._occupied_error()

    def _occupied_error(self) -> OccupiedError:
        return OccupiedError(
            f"{self.hop.folder} holds another stream: delete it, or change {self.hop.key}.path"
        )
