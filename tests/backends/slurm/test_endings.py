"""How a run ends when Slurm queues, cancels or loses its jobs, and what `status` says then."""

import signal

import pytest

from tests.support.jobs import PATIENT, job_with_roles
from tests.support.wait import until

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]
CLOSED = {"partition": "closed"}


def test_status_says_what_a_task_waits_for_and_nothing_runs_on_the_login_node(cluster):
    desk = cluster()
    ps = {"command": f"{PATIENT}; echo warm; sleep 999", "ready": {"log": "warm"}}
    worker = {"command": "echo $ORCH_CLUSTER", "after": "ps", "count": 2}
    desk.inventory(job_with_roles({"ps": ps, "worker": worker}, framework="none"))
    desk.orch("deploy")
    until(lambda: desk.status()["waiting_for"] == "w-0, w-1: for ps-0 to be ready", 90)
    until(lambda: not desk.login.processes())

    desk.login.write("go", "")
    desk.await_empty_queue()

    # The workers are jobs of their own, so only the role that they wait for is in the cluster.
    ps = desk.process("ps-0")
    assert desk.orch("logs", "w-0").stdout == f'{{"ps": ["{ps["address"]}:{ps["port"]}"]}}\n'


def test_a_failure_cancels_the_jobs_that_are_still_queued(cluster):
    desk = cluster()
    trainer = {"command": f"{PATIENT}; exit 3", "on_failure": "stop"}
    desk.inventory(job_with_roles({"trainer": trainer, "late": {"count": 3, "slurm": CLOSED}}))
    desk.orch("deploy")
    until(lambda: "late-0, late-1, late-2: queued (PartitionDown)" in desk.orch("status").stdout)

    desk.login.write("go", "")
    desk.await_empty_queue()

    assert list(desk.states().values()) == ["failed", "stopped", "stopped", "stopped"]


def test_no_dependant_stays_queued_when_its_trainer_is_cancelled_while_pending(cluster):
    desk = cluster()
    actor = {"command": "touch ~/ran", "after": "trainer", "count": 3}
    roles = {"trainer": {"slurm": CLOSED}, "actor": actor, "judge": {"after": "actor"}}
    desk.inventory(job_with_roles(roles))
    trainer = desk.json("deploy")["processes"][0]["slurm_job"]

    desk.slurm(f"scancel {trainer}")
    desk.await_empty_queue()

    assert list(desk.states().values()) == ["killed", *["stopped"] * 4]
    assert not (desk.login.home / "ran").exists()
    desk.orch("wait", check=1)


def test_a_service_ends_when_its_only_work_is_cancelled_while_pending(cluster):
    desk = cluster()
    desk.inventory(job_with_roles({"ps": {}, "worker": {"slurm": CLOSED}}, framework="none"))
    worker = desk.json("deploy")["processes"][1]["slurm_job"]
    desk.await_state("running", "ps-0")

    desk.slurm(f"scancel {worker}")
    desk.await_empty_queue()

    assert desk.states() == {"ps-0": "stopped", "w-0": "killed"}


def test_slurms_endings_are_told_apart_even_once_it_has_forgotten_the_jobs(cluster):
    watched = ["JobAcctGatherType=jobacct_gather/linux", "JobAcctGatherFrequency=task=1"]
    desk = cluster(config=[*watched, "JobAcctGatherParams=OverMemoryKill", "MinJobAge=20"])
    # It exits 0 on TERM, as a script that saves a checkpoint does.
    desk.write("saver.py", SAVER)
    hog = f"{PATIENT}; python3 -c 'import time; x = b\"x\" * 400_000_000; time.sleep(999)'"
    roles = {
        "slow": {"slurm": {"nodelist": "gpu2", "time": 10}},
        "hog": {"command": hog, "slurm": {"nodelist": "gpu2", "mem": "200M"}},
        "meek": {"slurm": {"nodelist": "gpu3"}},
        "unwanted": {"slurm": {"nodelist": "gpu2"}},
    }
    desk.login.write(".bashrc", "export SBATCH_ERROR=$HOME/slurm-%j.err\n")
    desk.inventory(job_with_roles(roles, command="python3 saver.py"))
    slow, _, _, unwanted = (each["slurm_job"] for each in desk.json("deploy")["processes"])
    until(lambda: desk.orch("logs").stdout.count("up") == 4, 90)

    desk.login.write("go", "")
    desk.admin(f"scontrol update job {slow} EndTime=now+2; scancel {unwanted}")
    desk.slurm("sbatch -p urgent -w gpu3 --exclusive -o /dev/null --wrap true")
    desk.await_empty_queue()

    def endings():
        return [(each["state"], each["reason"]) for each in desk.status()["processes"]]

    expected = [
        ("failed", "time limit reached"),
        ("failed", "out of memory"),
        ("failed", "preempted"),
        ("killed", "cancelled in Slurm"),
    ]
    assert endings() == expected
    desk.await_oblivion()
    assert endings() == expected
    assert "slow-0: time limit reached" in desk.orch("status").stdout
    assert desk.orch("logs", "unwanted-0").stdout == "up\nterm\nsaved\n"


def test_a_restart_returns_the_new_attempt_whatever_has_ended(cluster):
    desk = cluster()
    fails_once = '[ "$ORCH_INDEX$ORCH_RESTARTS" = 10 ] && exit 1; echo {lr}; sleep 999'
    roles = {"worker": {"count": 2, "command": fails_once}}
    desk.inventory(job_with_roles(roles, matrix={"lr": [1, 2]}, framework="none"))
    desk.orch("deploy")
    desk.await_state("running", "t0/w-0", "t1/w-0")
    desk.slurm(f"scancel {desk.process('t0/w-0')['slurm_job']}")
    until(lambda: desk.status()["notes"], 60)
    desk.await_state("failed", "t1/w-1")

    restarted = desk.json("restart", "t1/w-1")["processes"][3]

    assert (restarted["state"], restarted["restarts"]) == ("running", 1)


def test_a_cancellation_that_reaches_the_command_first_is_no_crash(cluster):
    desk = cluster(nodes=1)
    desk.inventory(job_with_roles(command="exec sleep 999"))
    desk.orch("deploy")
    desk.await_state("running", "w-0")
    seen = desk.process("w-0")

    def terminate(process):
        (command,) = (p for p in desk.nodes[0].processes() if p.pid == process["pid"])
        command.kill(signal.SIGTERM)

    terminate(seen)
    (seen,) = desk.json("restart", "w-0")["processes"]
    assert (seen["state"], seen["restarts"]) == ("running", 1)
    terminate(seen)
    desk.slurm(f"sleep 0.5; scancel {seen['slurm_job']}")
    desk.await_empty_queue()

    assert desk.states() == {"w-0": "killed"}


def test_a_restart_needs_no_earlier_role_and_a_term_is_no_crash(cluster):
    desk = cluster()
    desk.write("saver.py", SAVER)
    roles = {"first": {"command": f"{PATIENT}; exit 1"}, "saver": {"after": "first"}}
    desk.inventory(job_with_roles(roles, command="python3 saver.py"))
    number = desk.json("deploy")["processes"][1]["slurm_job"]
    until(lambda: "up" in desk.orch("logs", "saver-0").stdout, 90)
    desk.login.write("go", "")
    desk.await_state("failed", "first-0")

    desk.orch("restart", "saver-0")
    until(lambda: desk.orch("logs", "saver-0").stdout.count("up") == 2, 60)
    desk.slurm(f"scancel --signal TERM {number}")
    desk.await_empty_queue()

    saver = desk.process("saver-0")
    assert (saver["state"], saver["reason"]) == ("killed", "sent TERM by Slurm")


SAVER = """\
import signal, time
terms = []
signal.signal(signal.SIGTERM, lambda *_: terms.append(print("term")))
print("up")
while not terms:
    time.sleep(0.1)
time.sleep(1)
print("saved")
"""


def test_nothing_outlives_a_job_where_slurm_tracks_only_process_groups(cluster):
    desk = cluster(nodes=1, proctrack="pgid", config=["KillWait=8"])
    desk.write("saver.py", SAVER)
    roles = {"saver": {"command": "python3 saver.py"}, "deaf": {}}
    desk.inventory(job_with_roles(roles, command=f"trap '' TERM; {PATIENT}", grace=900))
    desk.orch("deploy")
    until(lambda: desk.orch("logs").stdout.count("up") == 2, 90)

    desk.admin("scancel --user dev")
    desk.await_empty_queue()

    until(lambda: not desk.nodes[0].processes())
    assert desk.orch("logs", "saver-0").stdout == "up\nterm\nsaved\n"
    assert desk.states() == {"saver-0": "killed", "deaf-0": "killed"}


def test_a_requeued_group_meets_again_and_a_failed_node_is_named(cluster):
    desk = cluster()
    command = f"echo $ORCH_RESTARTS $MASTER_ADDR; {PATIENT}"
    desk.inventory(job_with_roles({"worker": {"count": 2}}, framework="torch", command=command))
    number = desk.json("deploy")["processes"][0]["slurm_job"]
    desk.await_state("running", "w-0", "w-1")

    desk.admin(f"scontrol requeue {number}")
    until(lambda: desk.queue("%T") == ["PENDING"], 60)
    assert desk.status()["state"] == "pending"
    desk.admin(f"scontrol update job {number} StartTime=now ReqNodeList=gpu3 Requeue=0")
    until(lambda: desk.orch("logs").stdout.count(f"1 {desk.nodes[1].address}") == 2, 200)

    desk.nodes[1].reboot()
    desk.admin("scontrol update NodeName=gpu3 State=DOWN Reason=power")
    desk.orch("wait", check=1)
    assert desk.process("w-1")["state"] == "lost"
    assert desk.status()["failure"]["cause"] == "its node failed"


def test_a_job_that_cannot_run_the_agent_shows_why(cluster):
    desk = cluster(nodes=1)
    (desk.login.bin / "only-here").symlink_to("/usr/bin/python3")
    desk.inventory(job_with_roles(), python="only-here")
    desk.orch("deploy", check=None)

    said = desk.orch("wait", check=1).stdout

    assert "could not start" in said and "only-here: No such file" in said
    assert "The nodes need python3" in said
