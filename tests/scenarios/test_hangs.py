"""`stack` and stalls: who is found, who is blamed, and who is left alone."""

import pytest

from tests.support.jobs import await_state, events_of, job_with_roles, states
from tests.support.wait import until

# Every rank but w-2 waits at line 12. In its first attempt, w-2 locks a C mutex twice while it
# holds the GIL. Its forked worker waits at line 4.
DEADLOCK = """\
import ctypes, multiprocessing, os, sys, time
def load():
    print("loading", flush=True)
    time.sleep(600)
if os.environ["ORCH_RESTARTS"] != "0":
    sys.exit()
if os.environ["RANK"] == "2":
    multiprocessing.get_context("fork").Process(target=load).start()
    mutex = ctypes.create_string_buffer(64)
    while True: ctypes.PyDLL(None).pthread_mutex_lock(mutex)
print("waiting", flush=True)
time.sleep(600)
"""
SUMMARY = "w-[0-1] are at train.py:12; w-2 is at train.py:10; a child of w-2 is at train.py:4"


def ranks(**keys):
    worker = {"count": 3, "nodes": 2, "command": "python3 train.py", **keys}
    return job_with_roles({"worker": worker}, framework="torch")


def test_stack_shows_a_deadlock_that_holds_the_gil_and_changes_nothing(desk):
    desk.write("train.py", DEADLOCK)
    desk.inventory(ranks())
    desk.orch("deploy")
    await_state(desk, "running", "w-0", "w-1", "w-2")
    until(lambda: desk.json("stack")["summary"] == SUMMARY, 60)

    lines = desk.orch("stack").stdout.splitlines()
    assert lines[0] == SUMMARY
    assert lines[2].startswith("w-2 is at train.py:10  (pid ")
    assert lines[3] == "  train.py:10 in <module>"
    (only,) = desk.json("stack", "w-1")["processes"]
    frame = {"file": "train.py", "line": 12, "function": "<module>", "is_library": False}
    assert [program["threads"] for program in only["programs"]] == [[[frame]]]
    assert "no stall of" in desk.orch("stack", "--saved", check=1).stderr
    assert set(states(desk.status()).values()) == {"running"}
    assert desk.orch("logs", "w-0").stdout == "waiting\n"


@pytest.mark.slow
def test_a_stall_names_its_culprit_saves_the_stacks_and_restarts_the_group(desk, await_end):
    desk.write("train.py", DEADLOCK)
    desk.inventory(ranks(stall="4s", restarts=1))
    desk.orch("deploy")
    await_end()

    status = desk.json("wait")
    assert [process["restarts"] for process in status["processes"]] == [1, 1, 1]
    description = f"no progress for 4s, most likely because of w-2: {SUMMARY}"
    assert events_of(desk, status, "w-2")[1:3] == [
        ("stalled", description),
        ("process_failed", f"stalled: {description} (signal SIGTERM)"),
    ]
    saved = desk.json("stack")
    assert (saved["summary"], saved["odd_one"]) == (SUMMARY, "w-2")
    assert saved["saved_at"]


@pytest.mark.slow
def test_only_silence_of_all_ranks_or_of_an_independent_process_is_a_stall(desk, await_end):
    # Each role lasts for twice the limit.
    repeat = "for n in $(seq 30); do {}; sleep 0.2; done"
    scalar = "echo a-record-of-a-scalar-and-its-step >> {logdir}/events.out.tfevents.1"
    roles = {
        "worker": {
            "count": 2,
            "command": f"if [ $RANK = 1 ]; then {repeat.format('echo $n')}; else sleep 6; fi",
        },
        "scalars": {"command": repeat.format(scalar)},
        "ignored": {"command": "sleep 6", "stall": 0},
        "server": {"command": "sleep 600", "service": True},
    }
    desk.inventory(job_with_roles(roles, framework="torch", stall=3))
    desk.orch("deploy")
    await_end()
    assert desk.json("wait")["state"] == "succeeded"

    roles = {"hung": {"command": "sleep 600"}, "worker": {"command": repeat.format("echo $n")}}
    desk.inventory(job_with_roles(roles))
    desk.orch("deploy", "--stall", "3s")
    await_end()
    status = desk.json("wait", check=1)
    assert states(status) == {"hung-0": "failed", "w-0": "succeeded"}
    assert status["failure"]["cause"] == "stalled"
    assert "no progress for 3s: hung-0 is `sleep`, sleeping" in status["failure"]["ending"]
