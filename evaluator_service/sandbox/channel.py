"""The child's end of its connection to the service: blocking, with length-prefixed frames."""

import os
import struct

FRAME_HEADER = struct.Struct("<Q")


class Channel:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._reader = os.fdopen(fd, "rb", closefd=False)

    def send(self, data: bytes) -> None:
        for part in (FRAME_HEADER.pack(len(data)), data):
            unsent = memoryview(part)
            while unsent:
                try:
                    unsent = unsent[os.write(self._fd, unsent) :]
                except ConnectionError:
                    raise EOFError("the channel is closed") from None

    def receive(self) -> bytes:
        (size,) = FRAME_HEADER.unpack(self._read(FRAME_HEADER.size))
        return self._read(size)

    def _read(self, size: int) -> bytes:
        try:
            data = self._reader.read(size)
        except ConnectionError:
            data = b""
        if len(data) < size:
            raise EOFError("the channel is closed")
        return data
