"""A wheel on a server, read through range requests: its Python files are a twentieth of it."""

import io
import zipfile
from collections.abc import Callable

from hpu_patches.sources.archives import destination

_READ_AHEAD = 1 << 20
# Skipping less than this saves no time over one more request.
_SMALLEST_GAP = 1 << 19


class RemoteWheel(io.RawIOBase):
    """A seekable file over `fetch(start, stop)`, which keeps what it has fetched."""

    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self._size = size
        self._fetch = fetch
        self._position = 0
        self._spans: list[tuple[int, bytes]] = []

    def wanted_spans(self) -> list[tuple[int, int]]:
        """The few byte ranges that cover every member that will be unpacked."""
        self.load(max(0, self._size - _READ_AHEAD), self._size)
        with zipfile.ZipFile(self) as wheel:
            members = sorted(wheel.infolist(), key=lambda info: info.header_offset)
            stops = [*(member.header_offset for member in members[1:]), wheel.start_dir]
        spans: list[tuple[int, int]] = []
        for member, stop in zip(members, stops, strict=False):
            if destination(member.filename):
                joins = spans and member.header_offset - spans[-1][1] < _SMALLEST_GAP
                spans.append((spans.pop()[0] if joins else member.header_offset, stop))
        return spans

    def load(self, start: int, stop: int) -> None:
        self._spans.append((start, self._fetch(start, stop)))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        self._position = max(0, origin + offset)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self._size if size is None or size < 0 else min(self._size, start + size)
        if start >= stop:
            return b""
        self._position = stop
        for first, content in self._spans:
            if first <= start and stop <= first + len(content):
                return content[start - first : stop - first]
        self.load(start, min(self._size, max(stop, start + _READ_AHEAD)))
        return self._spans[-1][1][: stop - start]
