"""Processes start once those before them are ready, and services stop when the work is done."""

from tests.support.jobs import AWAIT_GO, FOREVER, await_state, job_with_roles, states
from tests.support.wait import until


def test_workers_start_after_a_ready_ps_which_is_stopped_when_they_finish(desk, shared, await_end):
    warm_up = f"sleep 0.5; touch ~/shared/warm; echo serving; exec {FOREVER}"
    ps = {"command": warm_up, "ready": {"log": "^serv"}}
    worker = {"count": 2, "after": "ps", "command": "test -e ~/shared/warm && echo {ps_hosts}"}
    desk.inventory(job_with_roles({"ps": ps, "worker": worker}))
    desk.orch("deploy")
    await_end()
    status = desk.json("wait")
    assert states(status) == {"ps-0": "stopped", "w-0": "succeeded", "w-1": "succeeded"}
    assert (status["state"], status["first_failure"]) == ("succeeded", None)
    ps = status["processes"][0]
    assert desk.orch("logs", "w-0").stdout == f"{ps['address']}:{ps['port']}\n"


def test_a_process_that_is_never_ready_fails_the_run_and_nothing_stays(desk, backend, await_end):
    ps = {"command": f"echo warming up; exec {FOREVER}", "ready": "port", "ready_timeout": 4}
    worker = {"count": 2, "after": "ps", "command": FOREVER}
    desk.inventory(job_with_roles({"ps": ps, "worker": worker}))
    # Under Slurm, `deploy` returns once the jobs are queued.
    flags = ["--follow"] if backend == "slurm" else []
    shown = desk.orch("deploy", *flags, check=1, timeout=120).stdout
    assert "not ready within 4 s" in shown and "warming up" in shown
    await_end()
    assert states(desk.status()) == {"ps-0": "failed", "w-0": "stopped", "w-1": "stopped"}


def test_a_process_that_says_it_is_done_is_stopped_as_a_success(desk):
    desk.write("stale", "")
    roles = {
        "talker": {"command": f"echo all done; exec {FOREVER}", "done": {"log": "all done$"}},
        "writer": {
            "command": f"sleep 0.5; echo late; touch stale; exec {FOREVER}",
            "done": {"file": "stale"},
        },
    }
    desk.inventory(job_with_roles(roles))
    desk.orch("deploy")
    status = desk.json("wait", timeout=120)
    assert states(status) == {"talker-0": "succeeded", "writer-0": "succeeded"}
    assert desk.orch("logs", "writer-0").stdout == "late\n"


def test_a_restart_waits_for_an_earlier_role_that_is_starting_again(desk, shared):
    warm_up = f"[ $ORCH_RESTARTS = 0 ] || {AWAIT_GO}; echo warm; exec {FOREVER}"
    ps = {"command": warm_up, "ready": {"log": "warm"}}
    worker = {"command": f"echo up; exec {FOREVER}", "after": "ps"}
    desk.inventory(job_with_roles({"ps": ps, "worker": worker}, framework="none"))
    desk.orch("deploy")
    until(lambda: "up" in desk.orch("logs", "w-0").stdout, 90)

    desk.spawn("restart", "ps-0")
    until(lambda: desk.process("ps-0")["restarts"] == 1, 60)
    desk.spawn("restart", "w-0")
    until(lambda: desk.process("w-0")["restarts"] == 1, 60)
    await_state(desk, "running", "ps-0")
    assert desk.process("w-0")["state"] == "pending"
    (shared / "go").touch()

    until(lambda: desk.orch("logs", "w-0").stdout.count("up") == 2, 60)


def test_a_restart_does_not_need_a_role_that_has_come_and_gone(desk):
    roles = {"trainer": {"command": FOREVER}, "actor": {"command": FOREVER, "after": "trainer"}}
    desk.inventory(job_with_roles(roles))
    desk.orch("deploy")
    await_state(desk, "running", "trainer-0", "actor-0")
    desk.orch("kill", "trainer")
    assert states(desk.json("restart", "actor"))["actor-0"] == "running"
