"""What the senders of the file engines have in common."""

from abc import abstractmethod

from delta.errors import InputError, LinkError
from delta.model.messages import Header
from delta.runtime.files import locked, make_folder, require_writable_folder
from delta.transport.files.manifest import read_manifest
from delta.transport.outages import OutageError
from delta.transport.sender import ChunkSupplier, Sender, wait_for_header


class FolderSender(Sender):
    def _open(self) -> None:
        file = self.hop.file
        require_writable_folder(file, f"{self.hop.key}.path")
        if read_manifest(self.hop.file) is None and any(file.glob("[!.]*")):
            raise self._in_the_way()

    def _deliver(self, supply: ChunkSupplier) -> None:
        header = wait_for_header(
            supply, self._stop
        )  # first, so that a wait given up leaves no file
        try:
            make_folder(self.hop.file)
            with locked(self.hop.file, f"end that sender, or change {self.hop.key}.path"):
                self._write_stream(header, supply)
        except (OSError, OutageError) as error:
            raise LinkError(
                f"cannot write {self.hop.file} ({error}): check the disk, and start again"
            ) from None
        finally:
            supply.pause()

    @abstractmethod
    def _write_stream(self, header: Header, supply: ChunkSupplier) -> None: ...

    def _in_the_way(self) -> InputError:
        return InputError(
            f"{self.hop.file} holds another stream: delete it, or change {self.hop.key}.path"
        )
