"""Write the records from which TensorBoard's HParams tab shows a trial's values and its goal.

The numbers of the fields are those of TensorBoard's event.proto, summary.proto and
plugin_data.proto. Hosts have no protobuf library.
"""

import math
import struct
from contextlib import suppress
from typing import Dict

_CRC32C_POLYNOMIAL = 0x82F63B78
_CRC_MASK = 0xA282EAD8
_LARGEST_FLOAT32 = 3.4e38


def opening(now: float, label: str, values: Dict[str, str]) -> bytes:
    """Return the start of an event file, which tells TensorBoard of one trial."""
    entries = (_bytes(1, _text(1, key) + _bytes(2, _value(text))) for key, text in values.items())
    start_info = b"".join(entries) + _text(4, label) + _double(5, now)
    plugin_data = _text(1, "hparams") + _bytes(2, _bytes(3, start_info))
    value = _text(1, "_hparams_/session_start_info") + _bytes(9, _bytes(1, plugin_data))
    version = _record(_double(1, now) + _text(3, "brain.Event:2"))
    return version + _record(_double(1, now) + _bytes(5, _bytes(1, value)))


def scalar(now: float, tag: str, step: int, number: float) -> bytes:
    if abs(number) > _LARGEST_FLOAT32:
        number = math.copysign(math.inf, number)
    value = _text(1, tag) + _varint(2 << 3 | 5) + struct.pack("<f", number)
    return _record(_double(1, now) + _varint(2 << 3) + _varint(step) + _bytes(5, _bytes(1, value)))


def _value(text: str) -> bytes:
    with suppress(ValueError):
        if math.isfinite(float(text)):
            return _double(2, float(text))
    return _text(3, text)


def _record(event: bytes) -> bytes:
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def _checksum(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (_CRC32C_POLYNOMIAL if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + _CRC_MASK) & 0xFFFFFFFF)


def _text(field: int, text: str) -> bytes:
    return _bytes(field, text.encode(errors="replace"))


def _bytes(field: int, data: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(data)) + data


def _double(field: int, number: float) -> bytes:
    return _varint(field << 3 | 1) + struct.pack("<d", number)


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
