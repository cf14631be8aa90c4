"""The base class of the senders that write into a folder with a manifest."""

from abc import abstractmethod

from delta.errors import InputError, LinkError
from delta.model.messages import Header
from delta.runtime.files import locked, make_folder, require_writable_folder
from delta.transport.files.manifest import read_manifest
from delta.transport.outages import OutageError
from delta.transport.sender import ChunkSupplier, Sender, wait_for_header


class FolderSender(Sender):
    """A sender that locks the hop's folder, and refuses one that holds another stream."""

    def _open(self) -> None:
        file = self.hop.file
        require_writable_folder(file, f"{self.hop.key}.path")
        if read_manifest(self.hop.file) is None and any(file.glob("[!.]*")):
            raise self._occupied_error()

    def _deliver(self, supplier: ChunkSupplier) -> None:
        header = wait_for_header(
            supplier, self._stop
        )  # The header comes first, so that a sender that is stopped while it waits leaves no file.
        try:
            make_folder(self.hop.file)
            with locked(self.hop.file, f"end that sender, or change {self.hop.key}.path"):
                self._write_stream(header, supplier)
        except (OSError, OutageError) as error:
            raise LinkError(
                f"cannot write {self.hop.file} ({error}): check the disk, and start again"
            ) from None
        finally:
            supplier.pause()

    @abstractmethod
    def _write_stream(self, header: Header, supplier: ChunkSupplier) -> None:
        """Write the header, the missing chunks and the end into the locked folder."""

    def _occupied_error(self) -> InputError:
        return InputError(
            f"{self.hop.file} holds another stream: delete it, or change {self.hop.key}.path"
        )
