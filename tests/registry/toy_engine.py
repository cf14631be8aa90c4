"""A minimal engine: one file for each message, in the folder `hop.folder`."""

import numpy as np

from delta.errors import LinkError
from delta.model import messages
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.runtime.files import write_durably
from delta.transport.receiver import Receiver
from delta.transport.sender import Sender, wait_for_header


class ToySender(Sender):
    def _deliver(self, supplier):
        folder = self.hop.folder
        write_durably(folder / "header", messages.encode(wait_for_header(supplier, self._stop)))
        supplier.resume(NO_CHUNKS)
        while not isinstance(step := self._next_step(supplier, self.delivery.have), messages.End):
            packed = self._packer.pack(step)  # This applies the hop's `compression`.
            path = folder / f"{packed.chunk.index}.chunk"
            write_durably(path, messages.encode(packed.chunk), b"\n", packed.payload.data)
            self._record_delivery(supplier, step, packed)
        write_durably(folder / "end", messages.encode(step))


class ToyReceiver(Receiver):
    _has_header = False

    def _receive(self):
        folder = self.hop.folder
        has_ended = (folder / "end").exists()  # This comes first, so that no chunk is missed.
        written = ChunkSet.of(*(int(path.stem) for path in folder.glob("*.chunk")))
        if not self._has_header and (folder / "header").exists():
            self._accept_header(messages.decode((folder / "header").read_bytes()))
            self._has_header = True
        elif self._has_header and (unread := self._account.not_received(written)):
            return self._read_chunk(folder / f"{unread.first}.chunk")
        elif self._has_header and has_ended:
            self._account.end = messages.decode((folder / "end").read_bytes())
        else:
            self._stop.wait(seconds=0.01)
        return None

    def _read_chunk(self, path):
        message, payload = path.read_bytes().split(b"\n", 1)
        chunk = self._unpack(messages.decode(message), np.frombuffer(payload, np.uint8))
        if chunk is None:
            raise LinkError(f"{path} is corrupt: start its sender again")
        return chunk
