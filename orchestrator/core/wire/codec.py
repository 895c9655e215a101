"""Turn dataclasses into JSON and back, for records and for the wire.

Decoding follows the annotations, so they must be real objects on Python 3.8: use `typing`'s
generics and no `from __future__ import annotations` in what passes through here. Unknown fields
are skipped and missing ones take their defaults, which lets a format gain fields.
"""

import json
from dataclasses import is_dataclass
from enum import Enum
from functools import lru_cache
from typing import Any, Callable, Type, TypeVar, Union, cast, get_args, get_origin

T = TypeVar("T")

# `loads` and `decode` raise one of these on text that is not the expected record.
MALFORMED = (ValueError, TypeError, KeyError, AttributeError)


def dumps(value: object) -> bytes:
    return json.dumps(value, default=vars, separators=(",", ":")).encode()


def loads(kind: Type[T], text: bytes) -> T:
    value: T = decode(kind, json.loads(text))
    return value


def decode(kind: Any, data: Any) -> Any:
    return _decoder(kind)(data)


def _as_is(data: Any) -> Any:
    return data


@lru_cache(maxsize=None)
def _decoder(kind: Any) -> Callable[[Any], Any]:
    origin = get_origin(kind)
    arguments = get_args(kind)
    if origin in (list, dict):
        item = _decoder(arguments[-1])
        if item is _as_is:
            return _as_is
        if origin is list:
            return lambda data: [item(value) for value in data]
        return lambda data: {key: item(value) for key, value in data.items()}
    if origin is Union and len(arguments) == 2 and arguments[1] is type(None):
        inner = _decoder(arguments[0])
        return _as_is if inner is _as_is else lambda data: None if data is None else inner(data)
    if is_dataclass(kind):
        return _record_decoder(kind)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return lru_cache(maxsize=None)(kind)
    if hasattr(kind, "_fields"):  # A named tuple of plain values travels as a list.
        return cast(Callable[[Any], Any], kind._make)
    return _as_is


def _record_decoder(kind: Any) -> Callable[[Any], Any]:
    decoders = {name: _decoder(annotation) for name, annotation in kind.__annotations__.items()}
    nested = [(name, decoder) for name, decoder in decoders.items() if decoder is not _as_is]

    def decode_record(data: Any) -> Any:
        # Either way the keys are the class's own strings, and not new ones for each record.
        known = {**decoders, **data}
        is_whole = len(known) == len(data) == len(decoders)
        if not is_whole:
            known = {name: data[name] for name in decoders if name in data}
        for name, decoder in nested:
            if name in known:
                known[name] = decoder(known[name])
        if not is_whole:
            return kind(**known)
        # Skipping `__init__` pays, since a plan has thousands of records and every host reads it.
        record = object.__new__(kind)
        object.__setattr__(record, "__dict__", known)
        return record

    return decode_record
