"""Find the scalars in TensorBoard's event files, as torch, tensorboardX and TensorFlow write them.

A file is a row of records: a length, a checksum, an `Event` in protobuf's encoding, and a checksum.
Hosts have no protobuf library, and only a few of an event's fields matter here.
"""

import re
import struct
from dataclasses import dataclass
from typing import Any, Dict, Iterator, List, Optional, Tuple

from orchestrator.core.metrics.series import Collector, Series, Source

LARGEST_RECORD = 1 << 16  # A larger one holds an image or a graph, and is skipped unread.
_HEADER = 12
_FOOTER = 4
# These are the numbers of fields in event.proto, summary.proto and tensor.proto.
_EVENT_STEP = 2
_EVENT_SUMMARY = 5
_VALUE_TAG = 1
_VALUE_SIMPLE = 2
_VALUE_TENSOR = 8
_TENSOR_TYPE = 1
_TENSOR_SHAPE = 2
_TENSOR_CONTENT = 4
_TENSOR_FLOATS = 5
_TENSOR_DOUBLES = 6
# These are the types of tensors in types.proto.
_FLOAT = 1
_DOUBLE = 2
# A folder of such a name tells ranks or starts apart, and not what was measured.
_NUMBERED_FOLDER = re.compile(
    r"(?:rank|version|worker|w|process|attempt)?[-_]?\d+|.*\d\d[-_:]\d\d[-_:]\d\d.*|\d+[-_]\d+",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class EventSource:
    path: str
    group: str
    attempt: int


def group_of(relative_path: str) -> str:
    """Return the word, such as Keras's `validation`, that sets a file's tags apart from others."""
    folders = relative_path.split("/")[:-1]
    return next((name for name in folders[::-1] if not _NUMBERED_FOLDER.fullmatch(name)), "")


def first_time(start_of_file: bytes) -> float:
    """Return when an event file was begun, or 0 if it does not say."""
    if start_of_file[_HEADER : _HEADER + 1] != b"\x09" or len(start_of_file) < _HEADER + 9:
        return 0
    return float(struct.unpack_from("<d", start_of_file, _HEADER + 1)[0])


def feed(collector: Collector, file: EventSource, data: bytes) -> int:
    """Read the whole records in `data`, and return the offset of the next, perhaps past its end."""
    offset = 0
    while offset + _HEADER <= len(data):
        (length,) = struct.unpack_from("<Q", data, offset)
        end = offset + _HEADER + length + _FOOTER
        if length <= LARGEST_RECORD:
            if end > len(data):
                break
            for tag, step, value in _scalars(data[offset + _HEADER : end - _FOOTER]):
                series = collector.find(Source.EVENTS, tag, file.group)
                if series.file == file.path or _moves_to(series, file, step):
                    collector.add(series, value, [step], file.attempt)
        offset = end
    return offset


def _moves_to(series: Series, file: EventSource, step: int) -> bool:
    """Follow a new file if it carries the series on. One that repeats steps is another rank's."""
    if file.path in series.ignored_files:
        return False
    if series.file and file.attempt <= series.attempt and [float(step)] <= series.position:
        series.ignored_files.append(file.path)
        return False
    series.file = file.path
    return True


def _scalars(record: bytes) -> List[Tuple[str, int, float]]:
    found = []
    try:
        event = dict(_fields(record))
        for _, encoded in _fields(event.get(_EVENT_SUMMARY, b"")):
            fields = dict(_fields(encoded))
            tag = fields.get(_VALUE_TAG, b"").decode(errors="replace")
            value = _number(fields)
            is_placeholder = tag == "hp_metric" and value == -1  # Lightning always writes this.
            if value is not None and not is_placeholder and not tag.startswith("_hparams_/"):
                found.append((tag, int(event.get(_EVENT_STEP, 0)), value))
    except (IndexError, ValueError, TypeError, AttributeError, struct.error):
        return []  # The record is damaged, but its length still leads to the next.
    return found


def _number(value: Dict[int, Any]) -> Optional[float]:
    if _VALUE_SIMPLE in value:
        return _single(value[_VALUE_SIMPLE])
    tensor = dict(_fields(value.get(_VALUE_TENSOR, b"")))
    if tensor.get(_TENSOR_SHAPE):
        return None
    content = tensor.get(_TENSOR_CONTENT)
    if tensor.get(_TENSOR_TYPE) == _FLOAT:
        return _single(content or tensor.get(_TENSOR_FLOATS, b""))
    if tensor.get(_TENSOR_TYPE) == _DOUBLE:
        return float(struct.unpack("<d", content or tensor.get(_TENSOR_DOUBLES, b""))[0])
    return None


def _single(encoded: bytes) -> float:
    """Keep only the digits that a 32-bit float has, so that 0.1 does not become 0.10000000149."""
    return float(f"{struct.unpack('<f', encoded)[0]:.7g}")


def _fields(message: bytes) -> Iterator[Tuple[int, Any]]:
    """Yield the number of each field, with its whole number or its bytes."""
    offset = 0
    while offset < len(message):
        key, offset = _varint(message, offset)
        wire_type = key & 7
        if wire_type == 0:
            number, offset = _varint(message, offset)
            yield key >> 3, number
            continue
        if wire_type == 2:
            size, offset = _varint(message, offset)
        else:
            size = 8 if wire_type == 1 else 4
        yield key >> 3, message[offset : offset + size]
        offset += size


def _varint(message: bytes, offset: int) -> Tuple[int, int]:
    number = 0
    shift = 0
    while message[offset] & 0x80:
        number |= (message[offset] & 0x7F) << shift
        shift += 7
        offset += 1
    return number | message[offset] << shift, offset + 1
