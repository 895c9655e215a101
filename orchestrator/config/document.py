"""Read a YAML file into nodes that keep each text as typed, and its line.

Nodes are built from the parser's events, because PyYAML's composer recurses without a bound and
cannot say how large a document is once its aliases are expanded.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from orchestrator.config import limits
from orchestrator.config.problems import Place, quote
from orchestrator.core.errors import BadInput

_Loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
NO_BREAK_HINT = "No-break spaces come with text pasted from web pages; type spaces instead."
_QUOTE = "Put the value in quotes"


@dataclass(frozen=True, slots=True)
class Scalar:
    """A scalar is one YAML value, kept as the text that was typed."""

    place: Place
    text: str
    plain: bool = True  # It was written without quotes.


@dataclass(frozen=True, slots=True)
class Items:
    """This node is a YAML list."""

    place: Place
    items: list["Node"]


@dataclass(frozen=True, slots=True)
class Fault:
    """A fault is reported only when its part is read, so a wrong job does not hide the hosts."""

    place: Place
    message: str
    hint: str


@dataclass(frozen=True, slots=True)
class Pairs:
    """This node is a YAML mapping."""

    place: Place
    values: dict[str, "Node"] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=dict)  # These are the places of the keys.
    faults: list[Fault] = field(default_factory=list)


Node = Scalar | Items | Pairs | Fault


def is_null(node: Node) -> bool:
    return (
        isinstance(node, Scalar) and node.plain and node.text in ("", "~", "null", "Null", "NULL")
    )


def list_items(node: Node) -> list[Node]:
    """Return a list's items. Any other node counts as a list of one."""
    return node.items if isinstance(node, Items) else [node]


def read_document(path: Path, start: Path) -> Node:
    source = str(path.relative_to(start) if path.is_relative_to(start) else path)
    try:
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {source}: {error.strerror}", "Check the path.") from None
    if len(data) > limits.FILE_BYTES:
        raise BadInput(
            f"{source} is larger than the limit of {limits.FILE_BYTES:,} bytes",
            "Ranges such as gpu[1-500] and 0..999 keep a file short.",
        )
    try:
        return _Builder(source, yaml.parse(data, _Loader)).read()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, source, data) from None
    except yaml.reader.ReaderError as error:
        place = Place(source, data.count(b"\n", 0, error.position) + 1)
        raise BadInput(
            f"{place}: this is not UTF-8 text ({error.reason})",
            "Save the file as UTF-8, without control characters.",
        ) from None


def _syntax_error(error: yaml.MarkedYAMLError, source: str, data: bytes) -> BadInput:
    lines = data.decode(errors="replace").splitlines() or [""]
    mark = error.problem_mark
    if error.context_mark and "simple key" in str(error.context):
        mark = error.context_mark
    number = min(mark.line + 1 if mark else 1, len(lines))
    line = lines[number - 1]
    place = Place(source, number)
    indent = line[: len(line) - len(line.lstrip())]
    if "\t" in indent:
        return BadInput(f"{place}: a tab is used to indent", "YAML indents with spaces only.")
    if line.startswith("```"):
        return BadInput(f"{place}: a Markdown fence is not YAML", "Remove the lines with ```.")
    # YAML notices a no-break space only at the next line that has content.
    with_content = [at for at in range(1, number) if lines[at - 1].partition("#")[0].strip()]
    for above in [*with_content[-1:], number]:
        if "\xa0" in lines[above - 1]:
            message = f"{Place(source, above)}: a no-break space stands where YAML needs a space"
            return BadInput(message, NO_BREAK_HINT)
    cause = str(error.problem)
    if "nesting depth" in cause:  # libyaml reads ahead, and can meet its own limit before ours.
        return _too_deep(place)
    if error.context_mark and error.context_mark.line + 1 < number:
        cause += f" {error.context} from line {error.context_mark.line + 1}"
    return BadInput(
        f"{place}: not valid YAML: {cause}",
        f"Check the indent and brackets at {quote(line.strip())}. A value needs quotes if it "
        "holds ': ', starts with one of { [ * & @ %, or has brackets or braces inside [...].",
    )


def _too_deep(place: Place) -> BadInput:
    return BadInput(
        f"{place}: nested deeper than the limit of {limits.NESTING} levels",
        "Look for brackets that are not closed.",
    )


class _Builder:
    """The builder makes nodes from the parser's events, and counts them against the limits."""

    def __init__(self, source: str, events: Iterator[Any]) -> None:
        self._source = source
        self._events = events
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._nodes = 0
        self._characters = 0

    def read(self) -> Node:
        found = [
            node
            for event in self._events
            if isinstance(event, yaml.DocumentStartEvent)
            and not is_null(node := self._read_node(next(self._events), 0))
        ]
        if len(found) > 1:
            raise BadInput(
                f"{found[1].place}: a second YAML document starts here", "Remove the --- above it."
            )
        return found[0] if found else Pairs(Place(self._source, 1))

    def _read_node(self, event: Any, depth: int) -> Node:
        place = Place(self._source, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._read_alias(str(event.anchor), place)
        if depth > limits.NESTING:
            raise _too_deep(place)
        nodes_before = self._nodes
        characters_before = self._characters
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            self._count(place, 1, len(event.value))
            node = Scalar(place, event.value, plain=not event.style and not event.tag)
        else:
            self._count(place, 1, 0)
            starts = []
            children = []
            while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                starts.append(child)
                children.append(self._read_node(child, depth + 1))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = Items(place, children) if is_list else _build_mapping(place, children, starts)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            node = Fault(place, f"YAML reads {quote(event.tag)} as a tag", f"{_QUOTE}.")
        if event.anchor:
            nodes = self._nodes - nodes_before
            characters = self._characters - characters_before
            self._anchors[event.anchor] = (node, nodes, characters)
        return node

    def _read_alias(self, name: str, place: Place) -> Node:
        if name not in self._anchors:
            self._count(place, 1, 0)
            hint = f"Define it above, with &. If the * is text: {_QUOTE.lower()}."
            return Fault(place, f"no anchor is named {quote(name)}", hint)
        node, nodes, characters = self._anchors[name]
        self._count(place, nodes, characters)
        return node

    def _count(self, place: Place, nodes: int, characters: int) -> None:
        self._nodes += nodes
        self._characters += characters
        if self._nodes > limits.NODES or self._characters > limits.EXPANDED_CHARACTERS:
            raise BadInput(
                f"{place}: with aliases expanded, the file passes the limit of {limits.NODES:,} "
                f"keys and values, or of {limits.EXPANDED_CHARACTERS:,} characters",
                "Use ranges and `defaults` instead of repeating things.",
            )


def _build_mapping(place: Place, children: list[Node], events: list[Any]) -> Pairs:
    """Make a mapping from keys and values in turn. `events` has the first event of each child."""
    pairs = Pairs(place)
    own: dict[str, Place] = {}
    for at in range(0, len(children), 2):
        key, value = children[at : at + 2]
        if not isinstance(key, Scalar):
            pairs.faults.append(Fault(key.place, "a key must be text", f"{_QUOTE}."))
        elif at and _is_cut_by_comma(*events[at - 1 : at + 2]):
            message = f"a comma ends the value before {quote(key.text)}"
            pairs.faults.append(Fault(key.place, message, f"{_QUOTE}, or give this key a value."))
        elif key.text.startswith("x-") and _is_anchored_mapping(events[at + 1]):
            pass  # It only holds an anchor, and would otherwise count as a host or a role.
        elif key.plain and key.text == "<<":
            _merge(pairs, value)
        elif key.text in own:
            message = f"{quote(key.text)} is given twice, first on line {own[key.text].line}"
            pairs.faults.append(Fault(key.place, message, "Keep one of them."))
        else:
            pairs.values[key.text] = value
            pairs.places[key.text] = key.place
            own[key.text] = key.place
    return pairs


def _is_cut_by_comma(before: Any, key: Any, value: Any) -> bool:
    """Tell whether a key is really the rest of a value, as `mrpc` is in `{tasks: cola,mrpc}`."""
    if not all(isinstance(e, yaml.ScalarEvent) and not e.style for e in (before, key, value)):
        return False
    end = before.end_mark
    start = key.start_mark
    is_adjacent = (end.line, end.column + 1) == (start.line, start.column)
    return bool(is_adjacent and before.value and not value.value)


def _is_anchored_mapping(event: Any) -> bool:
    return isinstance(event, yaml.MappingStartEvent) and bool(event.anchor)


def _merge(pairs: Pairs, value: Node) -> None:
    """Apply YAML's merge key, <<. A key that is there already wins."""
    for other in list_items(value):
        if isinstance(other, Pairs):
            for key, node in other.values.items():
                pairs.values.setdefault(key, node)
                pairs.places.setdefault(key, other.places[key])
            pairs.faults.extend(other.faults)
        elif isinstance(other, Fault):
            pairs.faults.append(other)
        else:
            pairs.faults.append(Fault(other.place, "<< takes mappings", "Write <<: *NAME."))
