"""Move the contents of files in batches. A deploy's copy, carry and `pull` all go this way.

A batch holds many small files or one part of a large one, so memory and round trips depend on
neither the size nor the number of the files.
"""

import os
import zlib
from dataclasses import dataclass
from hashlib import sha256
from typing import Callable, Iterable, Iterator, List, NamedTuple, Tuple, Union

from orchestrator.agent.system import store

_BATCH_SIZE = 1 << 20
_MOST_SPANS = 500
_SAMPLE_SIZE = 1 << 14


class Span(NamedTuple):
    """These are some bytes of a file. `source` is whatever its reader knows the file by."""

    source: str
    offset: int
    end: int
    is_last: bool = True  # No more of the file follows in a later batch.

    @property
    def length(self) -> int:
        return self.end - self.offset


class Chunk(NamedTuple):
    """This is what reading a span gave, with the file's size and time of change afterwards."""

    data: Union[bytes, memoryview]
    size: int = 0
    modified: int = 0
    error: str = ""


@dataclass(frozen=True)
class Batch:
    data: bytes
    is_deflated: bool
    chunks: List[Tuple[int, int, int, str]]  # Each has its length in the place of its data.


Reader = Callable[[Span], Chunk]


def divide(spans: Iterable[Span]) -> Iterator[List[Span]]:
    """Yield the spans of each batch, cutting those that do not fit."""
    batch: List[Span] = []
    room = _BATCH_SIZE
    for source, offset, end, _ in spans:
        while end - offset > room:
            if not batch:
                batch = [Span(source, offset, offset + room, False)]
                offset += room
            yield batch
            batch = []
            room = _BATCH_SIZE
        batch.append(Span(source, offset, end))
        room -= end - offset
        if len(batch) == _MOST_SPANS:
            yield batch
            batch = []
            room = _BATCH_SIZE
    if batch:
        yield batch


def pack(spans: List[Span], read: Reader, may_deflate: bool = False) -> Batch:
    chunks = [read(span) for span in spans]
    data = b"".join([chunk.data for chunk in chunks])
    is_deflated = may_deflate and _is_compressible(data)
    described = [(len(chunk.data), chunk.size, chunk.modified, chunk.error) for chunk in chunks]
    return Batch(zlib.compress(data, 1) if is_deflated else data, is_deflated, described)


def unpack(batch: Batch) -> Iterator[Chunk]:
    data = memoryview(zlib.decompress(batch.data) if batch.is_deflated else batch.data)
    start = 0
    for length, size, modified, error in batch.chunks:
        yield Chunk(data[start : start + length], size, modified, error)
        start += length


def read_file(path: str, span: Span, flags: int = 0) -> Chunk:
    def read_once() -> Chunk:
        # Opening a pipe that has taken the file's place would otherwise never return.
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags)
        try:
            data = os.pread(file, span.length, span.offset)
            status = os.fstat(file)
        finally:
            os.close(file)
        return Chunk(data, status.st_size, status.st_mtime_ns)

    return store.retry_stale(read_once)


def write_file(path: str, span: Span, chunk: Chunk, mode: int, flags: int = 0) -> None:
    """Put a chunk in its place. The first one replaces all that the file held."""
    flags |= os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | (0 if span.offset else os.O_TRUNC)
    file = os.open(path, flags, mode)
    try:
        written = 0
        while written < len(chunk.data):
            written += os.pwrite(file, chunk.data[written:], span.offset + written)
    finally:
        os.close(file)


def read_path(span: Span) -> Chunk:
    """This is the reader for a span that names its file by its path."""
    try:
        return read_file(span.source, span)
    except OSError as error:
        return Chunk(b"", error=error.strerror or str(error))


def digest(span: Span, read: Reader = read_path) -> str:
    """Return the span's SHA-256, or an empty text if it cannot all be read."""
    summed = sha256()
    for (part,) in divide([span]):
        chunk = read(part)
        if chunk.error or len(chunk.data) != part.length:
            return ""
        summed.update(chunk.data)
    return summed.hexdigest()


def _is_compressible(data: bytes) -> bool:
    """Weights and archives are not, and finding that out on all of them would take long."""
    start = max(0, len(data) - _SAMPLE_SIZE) // 2
    sample = data[start : start + _SAMPLE_SIZE]
    return len(zlib.compress(sample, 1)) < 0.9 * len(sample)
