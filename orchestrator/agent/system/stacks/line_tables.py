"""Turn an offset in a function's bytecode into a line number. CPython has had three formats."""

import struct
from typing import Iterator

_NO_LINE_3_10 = -128
# From 3.11 on, an entry's first byte has one of these kinds.
_ONE_LINE_KINDS = (10, 11, 12)  # The line goes up by 0, 1 or 2.
_DELTA_KINDS = (13, 14)  # The change of line follows.
_NO_LOCATION = 15


def line_at(minor: int, table: bytes, first_line: int, offset: int) -> int:
    """Return the line of the instruction `offset` bytes into the code, or 0 if it has none."""
    if offset < 0:  # The function has not begun.
        return first_line
    if minor < 10:
        return _from_starts(table, first_line, offset)
    if minor == 10:
        return _from_ranges(table, first_line, offset)
    return _from_locations(table, first_line, offset)


def _from_starts(table: bytes, line: int, offset: int) -> int:
    start = 0
    for length, delta in struct.iter_unpack("Bb", table):
        start += length
        if start > offset:
            break
        line += delta
    return line


def _from_ranges(table: bytes, line: int, offset: int) -> int:
    end = 0
    for length, delta in struct.iter_unpack("Bb", table):
        end += length
        if delta != _NO_LINE_3_10:
            line += delta
        if end > offset:
            return 0 if delta == _NO_LINE_3_10 else line
    return 0


def _from_locations(table: bytes, line: int, offset: int) -> int:
    end = 0
    data = iter(table)
    for byte in data:
        if byte < 128:  # Only an entry's first byte has the top bit. The others hold columns.
            continue
        kind = byte >> 3 & 15
        end += 2 * ((byte & 7) + 1)
        if kind in _DELTA_KINDS:
            line += _signed_number(data)
        elif kind in _ONE_LINE_KINDS:
            line += kind - _ONE_LINE_KINDS[0]
        if end > offset:
            return 0 if kind == _NO_LOCATION else line
    return 0


def _signed_number(data: Iterator[int]) -> int:
    """Read six bits from each byte, for as long as its seventh is set. Bit 0 is the sign."""
    value = 0
    for count, byte in enumerate(data):
        value |= (byte & 63) << 6 * count
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
