"""Walk the threads and frames of a CPython that goes on running meanwhile."""

import struct
from contextlib import suppress
from functools import partial
from typing import Callable, Dict, List, NamedTuple, Optional, Tuple, TypeVar

from orchestrator.agent.system.stacks import layouts
from orchestrator.agent.system.stacks.line_tables import line_at
from orchestrator.agent.system.stacks.memory import Memory, Symbols, Unreadable

T = TypeVar("T")

_TRIES = 20
_MOST_THREADS = 4096
_MOST_FRAMES = 200  # Of a deeper stack, the innermost frames are kept.
_LONGEST_NAME = 4096
_OWNED_BY_INTERPRETER = 3  # A frame with this owner or a higher one runs no code of the program.
_CONSTRUCTOR_SHIM = "__init__"  # From 3.13 on, a frame of this file stands below a constructor.
_POINTER_TAGS = 3
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
# Before 3.11 the version is not exported, but each release added a function that is.
_FIRST_EXPORTED = {"Py_NewRef": 10, "PyFrame_GetBack": 9, "PyConfig_Clear": 8}


class UnknownPython(Exception):
    """The program is a release of Python whose layout we do not know."""


class Call(NamedTuple):
    file: str
    line: int
    function: str


class _Code(NamedTuple):
    file: str
    function: str
    first_line: int
    lines: bytes


def find_interpreter(memory: Memory, starts: List[int]) -> "Optional[Interpreter]":
    """Return the Python in one of the files that are mapped at these addresses, if any has one."""
    for start in starts:
        with suppress(Unreadable):
            symbols = Symbols(memory, start)
            if not symbols.find("Py_Initialize"):
                continue
            runtime = symbols.find("_PyRuntime")
            minor = _minor_version(memory, symbols)
            if runtime is None or not layouts.OLDEST <= minor <= layouts.NEWEST:
                raise UnknownPython(
                    f"only Python 3.{layouts.OLDEST} to 3.{layouts.NEWEST} can be read"
                )
            return Interpreter(memory, runtime, layouts.layout_of(memory, runtime, minor))
    return None


def _minor_version(memory: Memory, symbols: Symbols) -> int:
    if address := symbols.find("Py_Version"):
        return memory.number(address + 2, 1)
    return next((minor for name, minor in _FIRST_EXPORTED.items() if symbols.find(name)), 0)


class Interpreter:
    def __init__(self, memory: Memory, runtime: int, layout: layouts.Layout) -> None:
        self._memory = memory
        self._runtime = runtime
        self._layout = layout
        self._codes: Dict[int, _Code] = {}

    def stacks(self) -> List[List[Call]]:
        """Return each thread's calls, the outermost first. The oldest thread is the first."""
        threads = _retry(self._threads)
        stacks = [_retry(partial(self._whole_calls, threads[0]))] if threads else []
        for thread in threads[1:]:
            with suppress(Unreadable):  # The thread has ended.
                stacks.append(_retry(partial(self._whole_calls, thread)))
        return [stack for stack in stacks if stack]

    def _threads(self) -> List[int]:
        layout = self._layout
        head = self._runtime + layout.runtime_interpreters
        threads = []
        for interpreter in self._follow(head, layout.interpreter_next, _MOST_THREADS):
            head = interpreter + layout.interpreter_threads
            threads += self._follow(head, layout.thread_next, _MOST_THREADS)
        return threads[::-1]  # Python puts each new one at the head of its list.

    def _whole_calls(self, thread: int) -> List[Call]:
        """A frame that is reused while we read can cut the list short, but hardly twice alike."""
        calls = self._calls(thread)
        again = self._calls(thread)
        is_deep = max(len(calls), len(again)) > _MOST_FRAMES // 2
        if not is_deep and _outermost(calls) != _outermost(again):
            raise Unreadable
        return max(calls, again, key=len)

    def _calls(self, thread: int) -> List[Call]:
        layout = self._layout
        head = thread + layout.thread_frame
        if layout.minor in (11, 12):
            head = self._memory.number(head) + layout.cframe_frame
        frames = self._follow(head, layout.frame_previous, _MOST_FRAMES)
        # The frames are copied before any name is read, so that they have little time to change.
        size = 8 + max(layout.frame_code, layout.frame_instruction, layout.frame_owner)
        size = max(size, layout.frame_copy_index + 4)
        copies = [self._memory.read(frame, size) for frame in frames]
        calls = [self._call(frame) for frame in reversed(copies) if self._runs_code(frame)]
        return [call for call in calls if call.file != _CONSTRUCTOR_SHIM]

    def _follow(self, head: int, next_offset: int, most: int) -> List[int]:
        """Return the items of the linked list whose first pointer is at `head`."""
        items: Dict[int, None] = {}
        item = self._memory.number(head)
        while item and len(items) < most:
            if item in items:
                raise Unreadable
            items[item] = None
            item = self._memory.number(item + next_offset)
        return list(items)

    def _runs_code(self, frame: bytes) -> bool:
        owner = self._layout.frame_owner
        return not owner or frame[owner] < _OWNED_BY_INTERPRETER

    def _call(self, frame: bytes) -> Call:
        address = _field(frame, self._layout.frame_code, "<Q") & ~_POINTER_TAGS
        if address not in self._codes:
            self._codes[address] = self._code(address)
        code = self._codes[address]
        offset = self._bytecode_offset(frame, address)
        line = line_at(self._layout.minor, code.lines, code.first_line, offset)
        return Call(code.file, line, code.function)

    def _bytecode_offset(self, frame: bytes, code: int) -> int:
        layout = self._layout
        if layout.minor < 11:
            position = _field(frame, layout.frame_instruction, "<i")
            return 2 * position if layout.minor == 10 else position
        start = code + layout.code_instructions
        if layout.code_copies:
            index = _field(frame, layout.frame_copy_index, "<i")
            copies = self._memory.number(code + layout.code_copies)
            start = self._memory.number(copies + 8 + 8 * index)  # Their count comes first.
        return _field(frame, layout.frame_instruction, "<Q") - start

    def _code(self, address: int) -> _Code:
        layout = self._layout
        number = self._memory.number
        table = number(address + layout.code_lines)
        lines = self._memory.read(table + layout.bytes_data, number(table + layout.bytes_length))
        if layout.minor < 11 and len(lines) % 2:
            raise Unreadable
        return _Code(
            file=self._text(number(address + layout.code_file)),
            function=self._text(number(address + layout.code_name)),
            first_line=number(address + layout.code_first_line, 4),
            lines=lines,
        )

    def _text(self, address: int) -> str:
        layout = self._layout
        length = self._memory.number(address + layout.text_length)
        # The flags follow those for interning, which take a whole byte where there is no GIL.
        flags = self._memory.number(address + layout.text_flags, 2)
        flags >>= 8 if layout.code_copies else 2
        width = flags & 7
        is_inline = flags & 8
        is_ascii = flags & 16
        if width not in _ENCODINGS or length > _LONGEST_NAME:
            raise Unreadable
        if not is_inline:  # It is an instance of a subclass of str.
            return "?"
        start = address + layout.text_data
        if not is_ascii:
            start += 24 if layout.minor < 12 else 16
        return self._memory.read(start, length * width).decode(_ENCODINGS[width], "replace")


def _outermost(calls: List[Call]) -> Optional[Tuple[str, str]]:
    return (calls[0].file, calls[0].function) if calls else None


def _field(data: bytes, offset: int, kind: str) -> int:
    value: int = struct.unpack_from(kind, data, offset)[0]
    return value


def _retry(read: Callable[[], T]) -> T:
    """A running thread can free a frame while we read it, and another try usually succeeds."""
    for _ in range(_TRIES - 1):
        with suppress(Unreadable):
            return read()
    return read()
