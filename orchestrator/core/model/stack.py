"""These values say where the programs of a process are. `stack --json` has their field names."""

from dataclasses import dataclass, field
from typing import List

READ_TIMEOUT = 8.0  # A wrapper answers within this many seconds, with what it has read by then.


@dataclass(frozen=True)
class Frame:
    file: str  # It is relative to the project or the library's folder, and so equal on all hosts.
    line: int  # It is 0 if Python does not know.
    function: str
    is_library: bool


@dataclass(frozen=True)
class Program:
    """A program is one process of the kernel, such as a rank or one of its DataLoader workers."""

    pid: int
    name: str
    state: str  # This is the kernel's word, such as `sleeping`.
    waits_in: str  # This is a function of the kernel. It is empty if there is none.
    depth: int  # This counts the Python programs above it.
    # The main thread comes first, and in each thread the outermost call.
    threads: List[List[Frame]] = field(default_factory=list)
    problem: str = ""  # This says why a program that may be Python has no threads here.


@dataclass(frozen=True)
class ProcessStacks:
    process: str
    programs: List[Program] = field(default_factory=list)
    problem: str = ""  # This says why nothing could be read.


@dataclass(frozen=True)
class SavedStall:
    """The stacks of a process or a group of ranks, at the moment when it was found to stall."""

    time: float
    culprit: str
    attempt: int
    description: str
    processes: List[ProcessStacks]
