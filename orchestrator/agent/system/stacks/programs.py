"""Describe each program below a wrapper: its Python stacks, or else what it waits in.

Linux checks the right to read a process's memory when /proc/PID/mem is opened, and Yama may give
it only to the process's ancestors. So opening is a step of its own, which the wrapper takes.
"""

import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import Dict, List, NamedTuple, Optional

from orchestrator.agent.system import processes
from orchestrator.agent.system.processes import Proc
from orchestrator.agent.system.stacks.interpreter import Call, UnknownPython, find_interpreter
from orchestrator.agent.system.stacks.memory import Memory, Unreadable
from orchestrator.core.model.stack import Frame, Program

_LIBRARY_FOLDER = re.compile(r".*/(site|dist)-packages/|.*/lib(64)?/python3\.\d+t?/|(?=<frozen )")
_INSTALLED_COMMAND = re.compile(r"/.*/bin/(?=[^/.]+$)")  # One of these is torchrun.
_PROJECT_FOLDER = re.compile(r".*/runs/[^/]+/(copies/[^/]+/)?code/")
_START_OF_CHILD = ("multiprocessing/process.py", "_bootstrap")
_OUR_PREFIX = "orch:"
_IMPORT_MACHINERY = "<frozen importlib."


class OpenProgram(NamedTuple):
    proc: Proc
    fd: Optional[int]
    problem: str = ""  # This says why there is no `fd`.


def open_below(wrapper: int) -> List[OpenProgram]:
    """Open the memory of the wrapper's descendants, parents first. The caller closes it."""
    found = processes.own_descendants([wrapper])
    return [_open(proc) for proc in found if not proc.name.startswith(_OUR_PREFIX)]


def close(opened: List[OpenProgram]) -> None:
    for program in opened:
        if program.fd is not None:
            os.close(program.fd)


def read(opened: OpenProgram) -> Program:
    """Return the program with its stacks. This blocks if the kernel has locked its memory."""
    program = describe(opened.proc, opened.problem)
    if opened.fd is None:
        return program
    try:
        interpreter = find_interpreter(Memory(opened.fd), _candidate_files(program.pid))
        stacks = interpreter.stacks() if interpreter else []
    except UnknownPython as error:
        return replace(program, problem=str(error))
    except Unreadable:
        return replace(program, problem="its stack changed each time that it was read")
    folder = ""
    with suppress(OSError):
        folder = os.readlink(f"/proc/{program.pid}/cwd")
    return replace(program, threads=[_frames(calls, folder) for calls in stacks])


def describe(proc: Proc, problem: str) -> Program:
    """Return what the kernel says of a program, without reading its memory."""
    state = re.search(r"\nState:\s+\S \((.*)\)", _read_text(proc.pid, "status"))
    waits_in = _read_text(proc.pid, "wchan")
    return Program(
        pid=proc.pid,
        name=proc.name,
        state=state[1] if state else "gone",
        waits_in="" if waits_in == "0" else waits_in,
        depth=0,
        problem=problem,
    )


def arrange(opened: List[OpenProgram], programs: List[Program]) -> List[Program]:
    """Give each program its depth, and leave out shells, which only wait for their children."""
    parents = {each.proc.parent for each in opened}
    depth_below: Dict[int, int] = {}
    arranged = []
    for each, program in zip(opened, programs):
        depth = depth_below.get(each.proc.parent, 0)
        depth_below[program.pid] = depth + 1 if program.threads else depth
        is_shell = program.name in ("bash", "sh", "dash") and program.pid in parents
        if program.state != "gone" and (not is_shell or program.state == "stopped"):
            arranged.append(replace(program, depth=depth))
    return arranged


def _open(proc: Proc) -> OpenProgram:
    try:
        return OpenProgram(proc, os.open(f"/proc/{proc.pid}/mem", os.O_RDONLY))
    except OSError as error:
        return OpenProgram(proc, None, f"its memory cannot be read: {error.strerror}")


def _candidate_files(pid: int) -> List[int]:
    """Return the addresses of the program's own file and of any libpython."""
    own_file = ""
    with suppress(OSError):
        own_file = os.readlink(f"/proc/{pid}/exe")
    starts = []
    for start, path in re.findall(
        r"(?m)^(\w+)-\w+ r... 0+ \S+ \d+ +(/.*)", _read_text(pid, "maps")
    ):
        if path == own_file or os.path.basename(path).startswith(("python", "libpython")):
            starts.append(int(start, 16))
    return starts


def _frames(calls: List[Call], working_folder: str) -> List[Frame]:
    frames: List[Frame] = []
    for call in calls:
        if call.file.startswith(_IMPORT_MACHINERY):
            continue
        project = _PROJECT_FOLDER.match(call.file)
        library = _LIBRARY_FOLDER.match(call.file)
        if not (library or project):
            library = _INSTALLED_COMMAND.match(call.file)
        folder = library or project
        file = call.file[folder.end() :] if folder else call.file
        if working_folder and file.startswith(f"{working_folder}/"):
            file = file[len(working_folder) + 1 :]
        if (file, call.function) == _START_OF_CHILD:
            frames = []  # A fork inherits its parent's frames, to which it never returns.
        frames.append(Frame(os.path.normpath(file), call.line, call.function, bool(library)))
    return frames


def _read_text(pid: int, name: str) -> str:
    return os.fsdecode(processes.read_proc(f"{pid}/{name}"))
