"""Where each release of CPython keeps its threads, frames and code, on 64-bit machines.

The numbers are `offsetof` of the fields in each release's headers. From 3.13 on, Python publishes
its offsets in a table at the start of `_PyRuntime`, and the numbers say where in that table.
"""

from typing import Dict, NamedTuple

from orchestrator.agent.system.stacks.memory import Memory

OLDEST = 8
NEWEST = 15


class Layout(NamedTuple):
    """Each name is a structure and one of its fields. An offset of 0 in a default means none."""

    minor: int
    runtime_interpreters: int
    interpreter_next: int
    interpreter_threads: int
    thread_next: int
    thread_frame: int
    frame_previous: int
    frame_code: int
    frame_instruction: int
    code_file: int
    code_name: int
    code_first_line: int
    code_lines: int
    bytes_length: int = 16
    bytes_data: int = 32
    text_length: int = 16
    text_flags: int = 32
    text_data: int = 48
    frame_owner: int = 0
    code_instructions: int = 0
    cframe_frame: int = 0  # In 3.11 and 3.12, a thread points to its frame through a `_PyCFrame`.
    # Without a GIL, each thread runs its own copy of the instructions.
    frame_copy_index: int = 0
    code_copies: int = 0


_3_8 = Layout(
    minor=8,
    runtime_interpreters=32,
    interpreter_next=0,
    interpreter_threads=8,
    thread_next=8,
    thread_frame=24,
    frame_previous=24,
    frame_code=32,
    frame_instruction=104,
    code_file=104,
    code_name=112,
    code_first_line=40,
    code_lines=120,
)
_3_11 = Layout(
    minor=11,
    runtime_interpreters=40,
    interpreter_next=0,
    interpreter_threads=16,
    thread_next=8,
    thread_frame=56,
    cframe_frame=8,
    frame_previous=48,
    frame_code=32,
    frame_instruction=56,
    frame_owner=69,
    code_file=112,
    code_name=120,
    code_first_line=72,
    code_lines=136,
    code_instructions=184,
)
_3_12 = _3_11._replace(
    minor=12,
    interpreter_threads=72,
    cframe_frame=0,
    frame_previous=8,
    frame_code=0,
    frame_owner=70,
    code_first_line=68,
    code_instructions=192,
    text_data=40,
)
_FIXED = {8: _3_8, 9: _3_8, 10: _3_8._replace(frame_instruction=96), 11: _3_11, 12: _3_12}

# These are the positions in the tables of 3.13, 3.14 and 3.15.
_POSITIONS = {
    "runtime_interpreters": (40, 40, 40),
    "interpreter_next": (64, 64, 64),
    "interpreter_threads": (72, 72, 72),
    "thread_next": (168, 192, 192),
    "thread_frame": (184, 208, 208),
    "frame_previous": (232, 256, 320),
    "frame_code": (240, 264, 328),
    "frame_instruction": (248, 272, 336),
    "frame_owner": (264, 288, 352),
    "frame_copy_index": (None, 304, 368),
    "code_file": (280, 320, 384),
    "code_name": (288, 328, 392),
    "code_lines": (304, 344, 408),
    "code_first_line": (312, 352, 416),
    "code_instructions": (344, 384, 448),
    "code_copies": (None, 392, 456),
    "bytes_length": (520, 600, 696),
    "bytes_data": (528, 608, 704),
    "text_flags": (544, 624, 720),
    "text_length": (552, 632, 728),
    "text_data": (560, 640, 736),
}


def layout_of(memory: Memory, runtime: int, minor: int) -> Layout:
    """Return the layout of Python 3.`minor`, which must be from OLDEST to NEWEST."""
    if minor in _FIXED:
        return _FIXED[minor]._replace(minor=minor)
    offsets: Dict[str, int] = {}
    for name, positions in _POSITIONS.items():
        if position := positions[minor - 13]:
            offsets[name] = memory.number(runtime + position)
    return Layout(minor, **offsets)
