"""Define the shapes of a file's parts. Each reads a node, and describes itself as JSON Schema."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.config import limits
from orchestrator.config.document import (
    NO_BREAK_HINT,
    Fault,
    Items,
    Node,
    Pairs,
    Scalar,
    is_null,
    list_items,
)
from orchestrator.config.problems import Place, Problems, nearest, quote, suggest
from orchestrator.core.errors import BadInput

Schema = dict[str, Any]


@dataclass(frozen=True)
class Section:
    """A section is a mapping once read. A key whose value was refused has only a place."""

    place: Place
    values: dict[str, Any] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=dict)

    def __contains__(self, key: str) -> bool:
        return key in self.places

    def get(self, key: str, default: Any = None) -> Any:
        return self.values.get(key, default)

    def at(self, key: str) -> Place:
        return self.places.get(key, self.place)

    def section(self, key: str) -> "Section":
        found = self.get(key)
        return found if isinstance(found, Section) else Section(self.at(key))

    def __or__(self, other: "Section") -> "Section":
        return Section(other.place, self.values | other.values, self.places | other.places)


class Shape(ABC):
    expected: str

    def read(self, node: Node, key: str, problems: Problems) -> Any:
        """Return the node's value, or add the cause to `problems` and return None."""
        try:
            if isinstance(node, Fault):
                raise BadInput(node.message, node.hint)
            if not self.takes(node):
                raise self._mismatch_error(node, key)
            return self.convert(node, key, problems)
        except BadInput as error:
            problems.add_error(node.place, error)
            return None

    def is_unset(self, node: Node) -> bool:
        return is_null(node)

    @abstractmethod
    def takes(self, node: Node) -> bool: ...

    @abstractmethod
    def convert(self, node: Any, key: str, problems: Problems) -> Any: ...

    @abstractmethod
    def schema(self) -> Schema: ...

    def _mismatch_error(self, node: Node, key: str) -> BadInput:
        hint = ""
        if isinstance(node, Scalar):
            found = quote(node.text)
            if "\xa0" in node.text:
                hint = NO_BREAK_HINT
            elif ":" in node.text or "=" in node.text:
                hint = "A mapping is written `key: value`, with a space after the colon."
        elif isinstance(node, Pairs):
            found = "a mapping"
            hint = "Text that starts with {, holds ': ' or ends with a colon needs quotes."
        else:
            found = "a list"
        return BadInput(f"{key} must be {self.expected}, not {found}", hint)


@dataclass(frozen=True)
class Value(Shape):
    """This shape is one scalar. `parse` raises BadInput, or ValueError if `expected` says all."""

    expected: str
    parse: Callable[[str], Any]
    json: Schema
    hint: str = ""
    is_path: bool = False  # In a path, a bare ~ is the home folder, and not YAML's null.

    def is_unset(self, node: Node) -> bool:
        return is_null(node) and not (self.is_path and getattr(node, "text", "") == "~")

    def takes(self, node: Node) -> bool:
        return isinstance(node, Scalar)

    def convert(self, node: Scalar, key: str, problems: Problems) -> Any:
        if "\0" in node.text:
            raise BadInput(f"{key} holds a NUL byte, which no program can be given", "Remove it.")
        if len(f"{key}={node.text}".encode(errors="replace")) > limits.TEXT_BYTES:
            raise BadInput(
                f"{key} is longer than the limit of 128 KiB", "Put it in a file, and pass the path."
            )
        try:
            return self.parse(node.text)
        except ValueError:
            message = f"{key} must be {self.expected}, not {quote(node.text)}"
            raise BadInput(message, self.hint) from None

    def schema(self) -> Schema:
        return self.json


@dataclass(frozen=True)
class ListOf(Shape):
    item: Shape
    expected: str = "a list"
    lone: bool = False  # One item may stand for a list of one.
    may_be_empty: bool = True
    unique: bool = False
    most: int | None = None

    def takes(self, node: Node) -> bool:
        return isinstance(node, Items) or (self.lone and self.item.takes(node))

    def convert(self, node: Node, key: str, problems: Problems) -> list[Any] | None:
        nodes = list_items(node)
        if not nodes and not self.may_be_empty:
            raise BadInput(f"{key} is an empty list", "Give at least one item.")
        if self.most and len(nodes) > self.most:
            raise BadInput(f"{key} has more items than the limit of {self.most:,}", "Use fewer.")
        label = f"an item of {key}" if isinstance(node, Items) and node.place.line else key
        items = [self.item.read(item, label, problems) for item in nodes]
        if any(item is None for item in items):
            return None
        if self.unique and len(set(items)) < len(items):
            raise BadInput(f"{key} lists an item twice", "Give each once.")
        return items

    def schema(self) -> Schema:
        array: Schema = {"type": "array", "items": self.item.schema()}
        if not self.may_be_empty:
            array["minItems"] = 1
        if self.most:
            array["maxItems"] = self.most
        if self.unique:
            array["uniqueItems"] = True
        return {"anyOf": [array, self.item.schema()]} if self.lone else array


@dataclass(frozen=True)
class MapOf(Shape):
    """This shape is a mapping whose keys the user chooses."""

    name: Value
    value: Shape
    most: int = limits.NAMES
    null_is_none: bool = False
    null_is_empty: bool = False
    expected: str = "a mapping"

    def is_unset(self, node: Node) -> bool:
        return is_null(node) and not self.null_is_empty

    def takes(self, node: Node) -> bool:
        return isinstance(node, Pairs) or is_null(node)

    def convert(self, node: Node, key: str, problems: Problems) -> Section:
        pairs = _open_mapping(node, problems)
        if len(pairs.values) > self.most:
            raise BadInput(f"{key} has more keys than the limit of {self.most:,}", "Use fewer.")
        section = Section(pairs.place)
        for name, child in pairs.values.items():
            place = pairs.places[name]
            if self.name.read(Scalar(place, name), f"a name in {key}", problems) is None:
                continue
            section.places[name] = place
            if self.null_is_none and is_null(child):
                section.values[name] = None
            elif (value := self.value.read(child, name, problems)) is not None:
                section.values[name] = value
        return section

    def schema(self) -> Schema:
        return {
            "type": "object",
            "propertyNames": self.name.schema(),
            "additionalProperties": self.value.schema(),
            "maxProperties": self.most,
        }


@dataclass(frozen=True)
class Key:
    """A key has a shape, and a description for editors."""

    shape: Shape
    description: str
    # A plain key is copied to the field of the same name in Job or Role. Code reads the others.
    plain: bool = True


@dataclass(frozen=True)
class Record(Shape):
    """This shape is a mapping with fixed keys. A key without a value counts as absent."""

    keys: Mapping[str, Key]
    # These hints are for misplaced keys.
    elsewhere: Mapping[str, str] = field(default_factory=dict)
    may_be_empty: bool = True
    expected: str = "a mapping"

    def plain_values(self, section: Section) -> dict[str, Any]:
        """Return the values of the plain keys, as arguments for the dataclass that holds them."""
        found = {}
        for name, value in section.values.items():
            if self.keys[name].plain:
                found[name] = value.values if isinstance(value, Section) else value
        return found

    def takes(self, node: Node) -> bool:
        return isinstance(node, Pairs) or is_null(node)

    def convert(self, node: Node, key: str, problems: Problems) -> Section:
        pairs = _open_mapping(node, problems)
        if not self.may_be_empty and all(map(is_null, pairs.values.values())):
            raise BadInput(f"{key} is empty", f"Give it {' or '.join(self.keys)}.")
        section = Section(pairs.place)
        for name, child in pairs.values.items():
            place = pairs.places[name]
            if name in self.keys:
                shape = self.keys[name].shape
                if not shape.is_unset(child):
                    section.places[name] = place
                    if (value := shape.read(child, name, problems)) is not None:
                        section.values[name] = value
            elif not name.startswith("x-"):
                hint = self.elsewhere.get(name) or suggest(name, self.keys)
                problems.add(place, f"unknown key {quote(name)} in {key}", hint)
                # Count it as given, so that one typo is not also reported as a missing key.
                if meant := nearest(name, self.keys):
                    section.places.setdefault(meant, place)
        return section

    def schema(self) -> Schema:
        properties = {
            name: {"description": key.description, "anyOf": [key.shape.schema(), {"type": "null"}]}
            for name, key in self.keys.items()
        }
        schema: Schema = {
            "type": ["object", "null"],
            "properties": properties,
            "patternProperties": {"^x-": {}},
            "additionalProperties": False,
        }
        if not self.may_be_empty:
            schema["minProperties"] = 1
        return schema


@dataclass(frozen=True)
class Either(Shape):
    """This shape reads a node with the first of `shapes` that takes its kind."""

    expected: str
    shapes: tuple[Shape, ...]

    def takes(self, node: Node) -> bool:
        return any(shape.takes(node) for shape in self.shapes)

    def convert(self, node: Node, key: str, problems: Problems) -> Any:
        return next(shape for shape in self.shapes if shape.takes(node)).read(node, key, problems)

    def schema(self) -> Schema:
        return {"anyOf": [shape.schema() for shape in self.shapes]}


def _open_mapping(node: Node, problems: Problems) -> Pairs:
    """Return the node as a mapping, and report the faults that were found in its keys."""
    pairs = node if isinstance(node, Pairs) else Pairs(node.place)
    for fault in pairs.faults:
        problems.add(fault.place, fault.message, fault.hint)
    return pairs
