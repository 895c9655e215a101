"""Stacks read from the memory of real interpreters, against what each says of itself."""

import contextlib
import glob
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.agent.system import processes
from orchestrator.agent.system.stacks import line_tables, programs
from tests.support.wait import until

PYENV = os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv"
OTHERS = [
    *glob.glob("/usr/bin/python3"),
    *glob.glob(f"{PYENV}/versions/3.[89].*/bin/python3"),
    *glob.glob(f"{PYENV}/versions/3.1[0-5].*/bin/python3"),
    *os.environ.get("TEST_PYTHONS", "").split(),
]
# The main thread and one other wait deep in calls, and a third prints what Python says of them.
SELF_REPORTING = (
    """\
import json, sys, threading, time, traceback
forever = threading.Lock()
forever.acquire()
class Model:
    def __init__(self):
        for _ in steps():
            pass
def steps():
    yield étape_学习(
        1,
    )
def étape_学习(n):
"""
    + "    n += 1\n" * 300
    + "\n" * 400
    + """\
    forever.acquire()
def report():
    def stacks():
        frames = sys._current_frames()
        found = [traceback.extract_stack(frames[t.ident]) for t in (threading.main_thread(), other)]
        return [[(f.lineno, f.name) for f in stack] for stack in found]
    while any(stack[-1][0] < 700 for stack in stacks()) or stacks()[1][-1][1] != "étape_学习":
        time.sleep(0.01)
    print(json.dumps(stacks()), flush=True)
    forever.acquire()
other = threading.Thread(target=lambda: étape_学习(2))
other.start()
threading.Thread(target=report).start()
Model()
"""
)
BUSY = """\
import ctypes, sys, threading
def descend(n):
    return sum(descend(n - 1) for _ in range(2)) if n else len(str(eval("lambda: 1")))
def churn():
    while True:
        thread = threading.Thread(target=descend, args=(6,))
        thread.start()
        thread.join()
def nap():
    while ctypes.CDLL(None).usleep(200_000) == 0:
        pass
    print("a sleep was cut short", flush=True)
for target in (churn, churn, nap):
    threading.Thread(target=target, daemon=True).start()
print("up", flush=True)
while True:
    descend(8)
"""


@contextlib.contextmanager
def running(folder, source, python=sys.executable):
    (folder / "train.py").write_text(source, encoding="utf-8")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([python, "train.py"], cwd=folder, text=True, **pipes) as child:
        try:
            yield child
        finally:
            child.kill()


def read(pid):
    opened = programs.OpenProgram(processes.find(pid), os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    try:
        return programs.read(opened)
    finally:
        programs.close([opened])


@pytest.mark.parametrize("python", [sys.executable, *OTHERS])
def test_the_stacks_are_those_that_python_itself_gives(tmp_path, python):
    with running(tmp_path, SELF_REPORTING, python) as child:
        expected = json.loads(child.stdout.readline())
        main, other, _ = read(child.pid).threads
    assert [[[f.line, f.function] for f in stack] for stack in (main, other)] == expected
    assert {(frame.file, frame.is_library) for frame in main} == {("train.py", False)}
    assert (other[0].file, other[0].is_library) == ("threading.py", True)


def test_lines_are_those_of_every_instruction_of_a_large_module():
    codes = [compile(Path(subprocess.__file__).read_text(), "subprocess.py", "exec")]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, type(code))]
        for start, _, line in code.co_lines():
            arguments = code.co_linetable, code.co_firstlineno, start
            assert line_tables.line_at(sys.version_info.minor, *arguments) == (line or 0)
    assert len(codes) > 50


def test_an_installed_command_is_no_code_of_the_user(tmp_path):
    command = tmp_path / "bin/launch"
    command.parent.mkdir()
    command.write_text("import train")
    (tmp_path / "train.py").write_text("import os\nprint(flush=True); os.read(0, 1)")
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, command], cwd=tmp_path, env=env, **pipes) as child:
        child.stdout.readline()
        (main,) = read(child.pid).threads
    assert [(each.file, each.is_library) for each in main] == [
        ("launch", True),
        ("train.py", False),
    ]


def test_a_program_that_is_not_python_has_only_its_state():
    with subprocess.Popen(["sleep", "600"]) as child:
        try:
            until(lambda: read(child.pid).state == "sleeping", 30)
            program = read(child.pid)
        finally:
            child.kill()
    assert (program.name, program.threads, program.problem) == ("sleep", [], "")


@pytest.mark.parametrize("count", [100, pytest.param(10_000, marks=pytest.mark.slow)])
def test_reading_a_busy_threaded_program_does_not_disturb_it(tmp_path, count):
    with running(tmp_path, BUSY) as child:
        assert child.stdout.readline() == "up\n"
        found = [read(child.pid) for _ in range(count)]
        assert child.poll() is None
        child.kill()
        assert child.stdout.read() == ""
    whole = [each for each in found if each.threads and each.threads[0][0].function == "<module>"]
    assert len(whole) > count / 2  # Otherwise the program was hardly read at all.
