"""The profiler, loaded as the processes of a run load it."""

import os
import pstats
import signal
import subprocess
import sys

import pytest

from orchestrator.backends.staging import python_hooks
from orchestrator.core.model.job import Job
from tests.support.wait import until

WORK = "def work(): return sum(range(100))\nwork(); work()\n"


@pytest.fixture(params=["this", "oldest"])
def start(request, tmp_path):
    """Starts a program, and returns once it has printed a line."""
    python = sys.executable if request.param == "this" else request.getfixturevalue("python38")
    for name, content in python_hooks(Job("job", [], profile=True)).items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(content)
    env = {"ORCH_LOGDIR": str(tmp_path), "ORCH_PROCESS": "w-0"}
    env["PYTHONPATH"] = f"{tmp_path}/profiler:{tmp_path}"
    started = []

    def start(source):
        (tmp_path / "program.py").write_text(WORK + source)
        argv = [python, "-u", tmp_path / "program.py"]
        started.append(subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True))
        return started[-1], started[-1].stdout.readline()

    yield start
    for process in started:
        process.kill()
        process.communicate()


def calls(folder, pid):
    stats = pstats.Stats(str(folder / f"profiles/w-0.{pid}.prof")).stats
    return {name: figures[1] for (_, _, name), figures in stats.items()}


def test_the_programs_own_sitecustomize_modules_and_exit_code_stay(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mine = 'site'")
    (tmp_path / "profile.py").write_text("mine = 'profile'")
    source = "import sitecustomize, profile; print(sitecustomize.mine, profile.mine); exit(3)"
    process, line = start(source)
    assert (line, process.wait(30)) == ("site profile\n", 3)
    assert calls(tmp_path, process.pid)["work"] == 2


def test_term_ends_a_program_that_is_stuck_in_c_and_sees_no_handler(start, tmp_path):
    process, line = start(
        "import ctypes, signal, threading\n"
        "def stuck():\n"
        "    lock, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)\n"
        "    print(signal.getsignal(signal.SIGTERM).name, threading.active_count())\n"
        "    libc.pthread_mutex_lock(lock); libc.pthread_mutex_lock(lock)\n"
        "stuck()"
    )
    assert line == "SIG_DFL 1\n"
    process.terminate()
    assert process.wait(30) == -signal.SIGTERM
    assert calls(tmp_path, process.pid)["stuck"] == 1


def test_the_programs_own_handler_decides_and_a_copy_outlasts_kill(start, tmp_path):
    process, line = start(
        "import signal, time\n"
        "print(signal.signal(signal.SIGTERM, lambda *_: print('not yet')).name)\n"
        "while True: time.sleep(0.1)"
    )
    assert line == "SIG_DFL\n"
    process.terminate()
    assert process.stdout.readline() == "not yet\n"
    until((tmp_path / f"profiles/w-0.{process.pid}.prof").exists)
    until(lambda: calls(tmp_path, process.pid).get("work") == 2)
    process.kill()
    assert process.wait(30) == -signal.SIGKILL
    assert calls(tmp_path, process.pid)["work"] == 2


def test_forked_children_have_their_own_files_and_signals(start, tmp_path):
    process, line = start(
        "import multiprocessing, time\n"
        "Process = multiprocessing.get_context('fork').Process\n"
        "working, ended = Process(target=work), Process(target=time.sleep, args=[600])\n"
        "working.start(); ended.start(); ended.terminate(); working.join(); ended.join()\n"
        "print(working.pid, ended.exitcode)"
    )
    child, exit_code = map(int, line.split())
    assert (exit_code, process.wait(30)) == (-signal.SIGTERM, 0)
    assert calls(tmp_path, child)["work"] == 1
    assert len(os.listdir(tmp_path / "profiles")) == 3
