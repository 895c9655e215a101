"""Frame values for a stream. A frame has two lengths, JSON, and the bytes that it points to."""

import json
import struct
from typing import Any, Callable, Dict, Iterator, List, Tuple, Union

_HEADER = struct.Struct("!II")
_LARGEST = 256 * 2**20
_BYTES = "\0"  # No name or variable can hold a NUL, so no user's mapping has this key.


def pack(value: object) -> bytes:
    blobs: List[bytes] = []
    size = 0

    def plain(item: object) -> object:
        nonlocal size
        if not isinstance(item, bytes):
            return vars(item)
        blobs.append(item)
        size += len(item)
        return {_BYTES: [size - len(item), size]}

    text = json.dumps(value, default=plain, separators=(",", ":")).encode()
    return b"".join([_HEADER.pack(len(text), size), text, *blobs])


def read(read_exactly: Callable[[int], bytes]) -> Any:
    """Return the next value from a stream that blocks."""
    text_size, blob_size = _sizes(read_exactly(_HEADER.size))
    return _parse(read_exactly(text_size), read_exactly(blob_size))


class Unpacker:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Any]:
        """Yield the values that `data` completes. Anything but frames raises ValueError."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _HEADER.size:
            text_size, blob_size = _sizes(buffer)
            middle = _HEADER.size + text_size
            end = middle + blob_size
            if len(buffer) < end:
                return
            with memoryview(buffer) as view:
                text = bytes(view[_HEADER.size : middle])
                blob = bytes(view[middle:end])
            del buffer[:end]
            yield _parse(text, blob)


def _sizes(header: Union[bytes, bytearray]) -> Tuple[int, int]:
    text_size, blob_size = _HEADER.unpack_from(header)
    if text_size + blob_size > _LARGEST:
        raise ValueError("not a frame")
    return text_size, blob_size


def _parse(text: bytes, blob: bytes) -> Any:
    def with_bytes(item: Dict[str, Any]) -> object:
        return blob[slice(*item[_BYTES])] if _BYTES in item else item

    return json.loads(text, object_hook=with_bytes if b'"\\u0000"' in text else None)
