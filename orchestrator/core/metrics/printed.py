"""Find metrics in a process's output. docs/results.md states the rules."""

import math
import re
from dataclasses import dataclass
from typing import Dict, Iterator, List, Mapping, Tuple

from orchestrator.core.metrics.series import PHASES, Collector, Source
from orchestrator.core.text import printable

LONGEST_LINE = 1 << 16

_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?))"
_WRAPPER = r"(?:(?:tensor|[aA]rray|np\.(?:float|int)\d+)\()?"
_MONTH = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
# What follows a number shows whether it is a part of a time, a date, a fraction or a version.
_END = (
    r"(?=\.?(?:$|[\s;)\]}|]|,(?!\d))|%(?!\|))"
    rf"(?! ?/ ?\d| of \d| (?:{_MONTH})[a-z]*,? \d| [aApP][mM]\b)"
)
_PHASE = f"(?i:{'|'.join(sorted(PHASES))})"
_OWN_PHASE = re.compile(rf"{_PHASE}[_/.-]")
_NAME = r"[^\W\d][\w./@-]{0,99}"
_WORD_BEFORE = rf"(?:(?<![=:])(?<![=:] )([A-Za-z][a-z]{{1,30}}) (?={_NAME}:))?"
# Without a space, a colon and a whole number are more often a port, a device or a line's number.
_SEPARATOR = r"(?: *= *| ?:[ \t]+|:(?=-?\d+\.\d))"
_PAIR = re.compile(
    rf"(?<![\w./@?&-])(?:{_WORD_BEFORE}({_NAME}){_SEPARATOR}{_WRAPPER}({_NUMBER}){_END}"
    rf"|({_PHASE})(?=[\s:\]|,]))"
)
_STRING = r"""(?<!\\)(?:"(?:[^"\\]|\\.){0,2000}"|'(?:[^'\\]|\\.){0,2000}')"""
_DICT_START = re.compile(r"""\{\s*["']""")
_DICT_TOKEN = re.compile(
    rf"""({_STRING})\s*:\s*(?:(\{{)|{_WRAPPER}(["']?)({_NUMBER})\3(?=\.?\s*[,)}}]))"""
    rf"|{_STRING}|([{{}}])"
)
_DECLARED_VALUE = re.compile(rf"\s*{_WRAPPER}({_NUMBER}){_END}")
_POSITION = re.compile(
    r"(?<![a-z/])(?:(epoch)|step|iter|iteration)[\"']?[ :=]{1,12}[\"'\[]? {0,8}(\d+(?:\.\d+)?)",
    re.IGNORECASE,
)
_RANK = re.compile(r"(?:\[default|\b(?:global_|local_)?rank[\"']?[ :=]*)(\d{1,6})\b", re.IGNORECASE)
_EPOCH_HEADING = re.compile(r"Epoch (\d{1,9})(?:/\d+)?\s*$")
_KERAS_BAR = re.compile(r"\s*\d+/(?:\d+|Unknown) .*s/step")
_BAR = re.compile(r"%\||it/s|s/it|[━╸╺]")
_TQDM_END = re.compile(r"\[\d+:\d\d[^\]/]{0,80}/[^\]]{0,2000}\](?=\s*\S)")
_COUNTERS = frozenset(["epoch", "step", "iter", "iteration", "global_step", "lr", "rank"])
_NO_METRICS = frozenset(["date", "timestamp", "pid", "v_num"])
_RESTART = re.compile(r"\[orch: restart (\d{1,9}) at ")  # The wrapper writes this line.
_TRACEBACK = "Traceback (most recent call last)"

Pair = Tuple[str, str, str]  # These are a group, a tag and a number.


@dataclass
class PrintedState:
    """The parser needs this of earlier lines."""

    attempt: int = 0
    in_traceback: bool = False
    epoch: int = -1  # Keras prints the epoch on a line of its own.
    previous: str = ""

    def begin_attempt(self, number: int) -> None:
        self.attempt = number
        self.in_traceback = False
        self.epoch = -1
        self.previous = ""


class PrintedParser:
    def __init__(
        self, collector: Collector, patterns: Mapping[str, str], state: PrintedState
    ) -> None:
        self._collector = collector
        self._patterns = {name: re.compile(pattern) for name, pattern in patterns.items()}
        self._state = state

    def feed(self, data: bytes, is_end: bool) -> int:
        """Read the whole lines in `data`, and return how many bytes they take.

        The caller gives the rest again with what follows it, unless the output ends here.
        """
        used = len(data)
        if not is_end:
            # A carriage return at the very end may be the first half of a line's ending.
            used = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            if not used:
                return len(data) if len(data) >= LONGEST_LINE else 0
        text = data[:used].decode(errors="replace")
        if self._patterns or ":" in text or "=" in text or "Epoch" in text:
            self._read_text(text)
        return used

    def _read_text(self, text: str) -> None:
        lines = self._without_redrawn(text) if "\r" in text else text.split("\n")
        for line in lines:
            if line:
                self._read_line(line, is_redrawn=False)

    def _without_redrawn(self, text: str) -> Iterator[str]:
        """Yield the lines that stay on the screen, and read those that are drawn over."""
        for line in text.replace("\r\n", "\n").split("\n"):
            *redrawn, last = line.split("\r")
            for state in filter(None, redrawn):
                self._read_line(state, is_redrawn=True)
            if any(redrawn) and not _KERAS_BAR.match(printable(last)):
                self._read_line(last, is_redrawn=bool(redrawn[-1].strip()) and "{" not in last)
            else:
                yield last

    def _read_line(self, line: str, is_redrawn: bool) -> None:
        if not line.isprintable():
            line = printable(line)
        if restart := _RESTART.match(line):
            self._state.begin_attempt(int(restart[1]))
            return
        if self._is_of_traceback(line):
            return
        if heading := _EPOCH_HEADING.match(line):
            self._state.epoch = int(heading[1])
        is_bar = is_redrawn or _BAR.search(line) is not None
        if is_bar and (end := _TQDM_END.search(line)):
            # A `print` goes on from where tqdm has left the cursor.
            self._read_values(line[: end.end()], is_bar=True)
            self._read_values(line[end.end() :], is_bar=False)
            return
        if is_bar and _KERAS_BAR.match(line):
            if is_redrawn:
                return  # Until its epoch ends, Keras shows means over a part of it.
            is_bar = False
        self._read_values(line, is_bar)

    def _read_values(self, line: str, is_bar: bool) -> None:
        pairs = _pairs(line)
        declared = self._declared_pairs(line) if self._patterns else []
        if not (pairs or declared):
            return
        position = self._position(line)
        if position and line == self._state.previous:
            return  # Several ranks have printed the same step into one log.
        self._state.previous = line
        rank = _RANK.search(line) if "ank" in line or "ANK" in line or "[d" in line else None
        rank_number = int(rank[1]) if rank else 0
        self._add(Source.PATTERN, declared, rank_number, position, is_bar)
        self._add(Source.BAR if is_bar else Source.LINE, pairs, rank_number, position, is_bar)

    def _add(
        self, source: Source, pairs: List[Pair], rank: int, position: List[float], is_bar: bool
    ) -> None:
        for group, tag, number in pairs:
            series = self._collector.find(source, tag, group, rank)
            value = float(number)
            is_same = value == series.last or (math.isnan(value) and math.isnan(series.last))
            # A bar shows one value many times over.
            if not (is_bar and is_same and series.count):
                self._collector.add(series, value, position, self._state.attempt)

    def _is_of_traceback(self, line: str) -> bool:
        """A traceback quotes source code, whose assignments look like metrics."""
        if _TRACEBACK in line:
            self._state.in_traceback = True
            return True
        if not self._state.in_traceback:
            return False
        self._state.in_traceback = re.match(r"(?:\[rank\d+\]: )?\s", line) is not None
        return True

    def _declared_pairs(self, line: str) -> List[Pair]:
        pairs = []
        for name, pattern in self._patterns.items():
            match = pattern.search(line)
            if match and (value := _DECLARED_VALUE.match(match[1] or "")):
                pairs.append(("", name, value[1]))
        return pairs

    def _position(self, line: str) -> List[float]:
        epoch: float = self._state.epoch
        step = -1.0
        for is_epoch, number in _POSITION.findall(line):
            if is_epoch:
                epoch = float(number)
            else:
                step = float(number)
        return [epoch, step] if epoch >= 0 or step >= 0 else []


def _pairs(line: str) -> List[Pair]:
    if ":" not in line and "=" not in line:
        return []
    found: Dict[Tuple[str, str], str] = {}
    start = _DICT_START.search(line)
    phase = ""
    for word, tag, number, lone_phase in _PAIR.findall(line[: start.start()] if start else line):
        word = (word or lone_phase).lower()
        if word in PHASES:
            phase = f"best_{word}" if phase == "best" else word
            word = ""
        if tag:
            found.setdefault((_group(phase, word, tag) if phase or word else "", tag), number)
            if phase.startswith("best"):
                phase = phase[len("best_") :]
    if start:
        for tag, number in _dict_items(line[start.start() :]):
            found.setdefault((_group(phase, "", tag), tag), number)
    return [
        (group, tag, number)
        for (group, tag), number in found.items()
        if tag.lower() not in _NO_METRICS
    ]


def _group(phase: str, word: str, tag: str) -> str:
    """Return what sets "val loss" apart from "train loss", or "policy loss" from "value loss"."""
    if tag.lower() in _COUNTERS:
        return ""
    if phase != "best" and _OWN_PHASE.match(tag):
        phase = ""
    return "_".join(filter(None, [phase, word]))


def _dict_items(text: str) -> Iterator[Tuple[str, str]]:
    """Yield the numbers of a JSON or Python dict. Those of an inner dict are named outer/inner.

    Neither `json` nor `ast` will do, since Python prints nan and tensor(0.3).
    """
    path: List[str] = []
    for key, opens, _, number, brace in _DICT_TOKEN.findall(text):
        if opens:
            path.append(f"{key[1:-1]}/")
        elif brace == "{":
            path.append("")
        elif brace:
            del path[-1:]
        elif number and path:
            yield "".join(path) + key[1:-1], number
