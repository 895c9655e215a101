"""Read another process's memory, and find the symbols of the files that it has loaded."""

import os
import struct
from typing import Optional

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_LOAD_SEGMENT = 1
_DYNAMIC_SEGMENT = 2
_STRINGS = 5
_SYMBOLS = 6
_GNU_HASH = 0x6FFFFEF5
_SYMBOL_SIZE = 24
_LONGEST_READ = 2**22


class Unreadable(Exception):
    """Memory did not hold what was expected, as when the program changed it during a read."""


class Memory:
    """`fd` is /proc/PID/mem, open for reading."""

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def read(self, address: int, size: int) -> bytes:
        if not 0 <= size <= _LONGEST_READ:
            raise Unreadable
        try:
            data = os.pread(self._fd, size, address)
        except (OSError, OverflowError) as error:
            raise Unreadable from error
        if len(data) < size:
            raise Unreadable
        return data

    def number(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.read(address, size), "little")


class Symbols:
    """The exported symbols of the ELF file that is mapped at `start`.

    They are read from memory, since the file may have been replaced or be inside a container.
    """

    def __init__(self, memory: Memory, start: int) -> None:
        self._memory = memory
        header = memory.read(start, 64)
        if not header.startswith(_ELF_64_LITTLE_ENDIAN):
            raise Unreadable
        offset, count = struct.unpack_from("<Q16xH", header, 32)
        segments = struct.iter_unpack("<I12xQ16xQ8x", memory.read(start + offset, count * 56))
        # They are reversed so that the first segment of each kind is kept.
        first = {kind: (address, size) for kind, address, size in reversed(list(segments))}
        try:
            self._shift = start - first[_LOAD_SEGMENT][0]
            address, size = first[_DYNAMIC_SEGMENT]
            tags = dict(struct.iter_unpack("<QQ", memory.read(self._shift + address, size)))
            tables = [tags[tag] for tag in (_STRINGS, _SYMBOLS, _GNU_HASH)]
        except KeyError as error:
            raise Unreadable from error
        # glibc has already shifted these addresses, and musl has not.
        shifted = (table if table >= start else table + self._shift for table in tables)
        self._strings, self._symbols, self._hashes = shifted

    def find(self, name: str) -> Optional[int]:
        """Return the address of a symbol that this file defines."""
        memory = self._memory
        wanted = name.encode() + b"\0"
        bucket_count, first_hashed, filter_size = struct.unpack(
            "<3I", memory.read(self._hashes, 12)
        )
        buckets = self._hashes + 16 + 8 * filter_size
        chains = buckets + 4 * bucket_count
        index = memory.number(buckets + 4 * (_gnu_hash(name) % bucket_count), 4)
        while index:
            entry = memory.read(self._symbols + index * _SYMBOL_SIZE, 16)
            name_offset, section, address = struct.unpack("<I2xHQ", entry)
            if section and memory.read(self._strings + name_offset, len(wanted)) == wanted:
                return int(self._shift + address)
            is_last = memory.number(chains + 4 * (index - first_hashed), 4) & 1
            index = 0 if is_last else index + 1
        return None


def _gnu_hash(name: str) -> int:
    value = 5381
    for byte in name.encode():
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value
