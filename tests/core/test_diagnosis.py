"""Why a process failed: from its last output, and from real failures."""

import sys

import pytest

from orchestrator.core import diagnosis
from orchestrator.core.model.report import Report, State
from tests.support.wait import until

HEADER = "Traceback (most recent call last):\n"
FRAME = '  File "train.py", line 9, in step\n    model(batch)\n'
NO_NUMPY = "UserWarning: Failed to initialize NumPy: No module named 'numpy'\n"
NO_SPACE = "No space left on device"
NCCL = "DistBackendError: NCCL error\nncclSystemError: System call failed.\nLast error:\n"
SHM = "/dev/shm is too small"
LOCKED = "too little locked memory"


def report(output, signal=None, code=1):
    excerpt = diagnosis.excerpt(output.encode())
    code = None if signal else code
    return Report("w-0", 0, State.FAILED, 1, "", True, True, code, signal, excerpt=excerpt)


def cause(output, signal=None):
    found = diagnosis.cause(report(output, signal))
    return found and found.name


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB",
            "CUDA out of memory",
        ),
        ("OOM when allocating tensor with shape[9] on /device:GPU:0", "CUDA out of memory"),
        ("OOM when allocating tensor with shape[9] on /device:CPU:0", "out of memory"),
        (
            "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes",
            "CUDA out of memory",
        ),
        ("RESOURCE_EXHAUSTED: Received message larger than max", None),
        ("/venv/bin/python3.11: No module named trainer", "missing module trainer"),
        (
            "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 10",
            "two ranks on one card",
        ),
        ("sh: 1: nvcc: not found", "missing program nvcc"),
        ("python: can't open file 'x.py': [Errno 2] No such file", "missing file x.py"),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'a/b'", "missing file a/b"),
        ("FileNotFoundError: [Errno 2] No such file or directory: '/a'", "missing file /a"),
        ("KeyError: checkpoint: not found", None),
        ("OSError: [Errno 28] No space left on device", "disk full"),
        (f"RuntimeError: unable to write to file </torch_18_39_0>: {NO_SPACE} (28)", SHM),
        (f"RuntimeError: unable to allocate shared memory(shm) for file </t>: {NO_SPACE}", SHM),
        (f"    sl = _multiprocessing.SemLock(\n         ^^^^^\nOSError: {NO_SPACE}", SHM),
        ("RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.", SHM),
        (f"{NCCL}Error while creating shared memory segment /dev/shm/nccl-a (size 9)", SHM),
        (f"{NCCL}Call to ibv_reg_mr failed with error Cannot allocate memory", LOCKED),
        (f"{NCCL}Call to ibv_create_cq failed with error Cannot allocate memory", LOCKED),
        (f"{NCCL}Cuda failure 2 'out of memory'", "CUDA out of memory"),
    ],
)
def test_causes_are_known_by_their_words(line, name):
    assert cause(f"{HEADER}{FRAME}{line}\n") == name


@pytest.mark.parametrize(("program", "remedy"), [("python", "python3"), ("conda", "conda init")])
def test_the_usual_missing_programs_have_their_own_advice(program, remedy):
    found = diagnosis.cause(report(f"cmd.sh: line 28: {program}: command not found\n"))
    assert found.name == f"missing program {program}" and remedy in found.advice


def test_a_script_that_cannot_be_run_differs_from_a_file_that_cannot_be_written():
    denied = "cmd.sh: line 28: ./train.py: Permission denied\n"
    assert diagnosis.cause(report(denied, code=126)).name == "not executable"
    assert diagnosis.cause(report(denied)) is None


def test_paths_in_the_run_are_shown_as_in_the_project():
    run = "/home/me/.orchestrator/runs/fit-20261231-054713-f4f0"
    for printed, shown in [
        (f'  File "{run}/code/src/train.py", line 2', '  File "src/train.py", line 2'),
        (f"{run}/hosts/gpu1/processes/t7/w-0/cmd.sh: line 2: no", "cmd.sh: line 2: no"),
        (f"saved {run}/logdir/code/a.pt", None),
        ("read /data/runs/old/code/a.py", None),
    ]:
        assert diagnosis.excerpt(printed.encode()) == (shown or printed)


def test_what_a_process_outlived_is_not_its_cause():
    caught = f"{HEADER}{FRAME}ModuleNotFoundError: No module named 'apex'\n"
    assert cause(caught) == "missing module apex"
    assert cause(NO_NUMPY + "bad input\n") is None
    assert cause(caught + "step\n" * 100 + "bad input\n") is None
    assert cause(caught + "bind: Address already in use\n") == "port in use"
    assert cause(caught, "SIGKILL") == "killed from outside"


def test_a_long_traceback_keeps_its_error():
    stack = "".join(f"frame #{n}: c10::Error + 0x57 (in libc10.so)\n" for n in range(70))
    ranked = f"{HEADER}{FRAME * 40}RuntimeError: CUDA error: out of memory\n{stack}"
    output = "".join(f"[rank0]: {line}\n" for line in ranked.splitlines()) + "closing\n" * 20
    lines = report(output).excerpt.splitlines()
    assert len(lines) <= 25 and lines[0] == f"[rank0]: {HEADER.strip()}"
    assert cause(output) == "CUDA out of memory"


def test_a_rank_that_was_killed_is_no_follower_whatever_it_printed():
    lost_peer = "RuntimeError: Connection closed by peer [127.0.0.2]:4000\n"
    assert diagnosis.followed_a_peer(report(lost_peer))
    assert not diagnosis.followed_a_peer(report(lost_peer, "SIGKILL"))


def test_a_culprit_that_aborts_as_it_exits_keeps_its_traceback_and_the_blame():
    abort = (
        "F1231 client.h:80] This most likely indicates that another task died\n"
        + "    @     0x7fae07c20634  absl::log_internal::LogMessage::SendToLog()\n" * 70
        + f"Fatal Python error: Aborted\n\nThread 0x7f (most recent call first):\n{FRAME}"
    )
    culprit = report(f"{HEADER}{FRAME}AssertionError: bad batch\n{abort}", "SIGABRT")
    assert "bad batch" in culprit.excerpt and not diagnosis.followed_a_peer(culprit)
    assert diagnosis.followed_a_peer(report(abort, "SIGABRT"))


def test_a_vague_error_takes_its_cause_from_further_up():
    bus_error = "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.\n"
    vague = "RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly\n"
    assert cause(f"{HEADER}{FRAME}{bus_error}{HEADER}{FRAME * 20}{vague}") == SHM
    warned = "gpu1:7:9 [0] NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory\n"
    assert cause(warned + "NCCL INFO -> 2\n" * 30 + HEADER + FRAME + NCCL) == LOCKED
    assert cause(f"{warned}{HEADER}{FRAME}KeyError: 'loss'\n") is None


def test_a_rank_whose_collective_timed_out_waited_for_another():
    abort = (
        "terminate called after throwing an instance of 'c10::DistBackendError'\n"
        "  what():  [Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=4)\n"
        + "frame #1: c10d::ProcessGroupNCCL::watchdogHandler() + 0x890\n" * 20
        + f"Fatal Python error: Aborted\n\nThread 0x7f (most recent call first):\n{FRAME}"
    )
    assert cause(abort, "SIGABRT") == "waited for another rank"
    assert diagnosis.followed_a_peer(report(abort, "SIGABRT"))


def test_the_error_of_a_launchers_child_is_shown_and_not_the_launchers():
    own = f"{HEADER}{FRAME}ModuleNotFoundError: No module named 'apex'\n"
    follower = f"{HEADER}{FRAME}RuntimeError: Connection closed by peer\n"
    torchrun = (
        f'{HEADER}  File "/venv/torch/distributed/launcher/api.py", line 9, in launch_agent\n'
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
        + "  exitcode  : 1 (pid: 7)\n"
        * 80
    )
    assert report(own + follower + torchrun).excerpt == own.strip()
    assert report(f"last words\n{torchrun}").excerpt == "last words"
    assert diagnosis.followed_a_peer(report(follower + torchrun))
    users_own = f"{HEADER}{FRAME}subprocess.CalledProcessError: Command 'git' failed\n"
    assert report(own + users_own).excerpt == users_own.strip()


def python(program):
    return [sys.executable, "-ISc", program]


BIND_TWICE = "import socket; s = [socket.create_server(('127.0.0.1', {port})) for _ in 'ab']"
NO_ROOM = "from resource import *; setrlimit(RLIMIT_AS, (2**28, 2**28)); bytearray(2**30)"
CUDA = "raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')"
CRASH = "import ctypes; exec('def f(n): f(n - 1) if n else ctypes.string_at(1)'); f(50)"
PIPED = "python -Ic 'print(\"last words\"); exit(3)' | tee out"


@pytest.mark.parametrize(
    ("command", "verdict", "detail"),
    [
        (python("import no_such_package"), "missing module no_such_package", "`install`"),
        (python(BIND_TWICE), "port in use", "free-ports"),
        (python(NO_ROOM), "out of memory", "`slots`"),
        (python(CUDA), "CUDA out of memory", "batch size"),
        ("no-such-program --fast", "missing program no-such-program", "PATH"),
        (PIPED, "exit code 3", "last words"),
        ([sys.executable, "-Sc", CRASH], "signal SIGSEGV", "in string_at"),
    ],
    ids=["module", "port", "memory", "cuda", "program", "pipe", "crash"],
)
def test_a_real_failure_is_named_with_its_next_step(local_desk, command, verdict, detail):
    local_desk.inventory({"command": command, "tensorboard": False, "mode": "nohup"})
    done = local_desk.orch("deploy", "--hosts", "gpu1", "--follow", check=1)
    headline, _, rest = done.stdout.partition("w-0 failed on gpu1")[2].partition("\n")
    assert verdict in headline and detail in rest, done.stdout + done.stderr


def test_a_killed_process_shows_its_signal_and_lack_of_memory_if_the_host_counted_one(lab):
    desk = lab()
    gpu1, gpu2 = desk.hosts.values()
    for host in (gpu1, gpu2):
        host.root("echo oom_kill 4 > /run/vmstat; mount --bind /run/vmstat /proc/vmstat")
    job = {"command": "echo training; sleep 600 | cat", "tensorboard": False}
    desk.inventory({**job, "roles": {"worker": {"count": 2, "ready": {"log": "training"}}}})
    desk.orch("deploy")
    until(lambda: desk.process("w-0")["quiet"] > 1)

    gpu2.root("echo oom_kill 5 > /run/vmstat")
    for host, name in ((gpu2, "w-1"), (gpu1, "w-0")):
        (sleeper,) = [each for each in host.processes() if each.cmdline == "sleep 600"]
        sleeper.kill()
        until(lambda name=name: desk.process(name)["state"] == "failed")
    output = desk.orch("wait", check=1).stdout
    assert "w-1 failed first on gpu2, out of memory (signal SIGKILL)" in output
    assert desk.process("w-0")["signal"] == "SIGKILL"
