import shutil
from pathlib import Path

import pytest

from tests.support.jobs import PATIENT, job_with_roles
from tests.support.verbs import another_laptop
from tests.support.wait import until
from tests.transport.rig import frozen

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]

STUBBORN = """\
import os, signal, time
for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: print(signal.Signals(number).name))
os.system("setsid sleep 999 &")
print("up", os.environ["ORCH_RESTARTS"], os.environ["ORCH_PORT"])
while True:
    time.sleep(1)
"""


def test_signal_restart_and_kill(cluster):
    desk = cluster()
    desk.write("stubborn.py", STUBBORN)
    desk.inventory(job_with_roles({"worker": {"count": 2}}, command="python3 stubborn.py", grace=4))
    desk.orch("deploy")
    until(lambda: desk.orch("logs").stdout.count("up") == 2, 90)
    port = desk.process("w-0")["port"]
    follower = desk.spawn("logs", "w-0", "-f")
    assert follower.stdout.readline() == f"up 0 {port}\n"

    desk.orch("kill", "w-0", "--signal", "USR1")
    assert follower.stdout.readline() == "SIGUSR1\n"
    desk.slurm(f"scancel --signal USR1 {desk.process('w-0')['slurm_job']}")
    assert follower.stdout.readline() == "SIGUSR1\n"
    desk.orch("restart", "w-0")
    until(lambda: "up 1" in desk.orch("logs", "w-0").stdout)
    on_a_terminal = ("script", "--quiet", "--return", "--command", "orch attach", "/dev/null")
    assert "no tmux in a Slurm job" in desk.run(*on_a_terminal, check=2).stdout
    desk.orch("kill", "w-1")
    assert desk.states() == {"w-0": "running", "w-1": "killed"}
    assert "lost its place" in desk.orch("restart", "w-1", check=1).stderr
    killed = desk.orch("kill").stdout

    assert "nothing is left" in killed
    assert desk.queue() == [] and not any(node.processes() for node in desk.nodes)
    *_, stopped, between, started, ended = follower.communicate(timeout=60)[0].splitlines()
    assert (stopped, started, ended) == ("SIGTERM", f"up 1 {port}", "SIGTERM")
    assert between.startswith("[orch: restart 1 at ")
    assert desk.status()["state"] == "killed"

    desk.orch("resume", "--args", "more")
    until(lambda: "up 2" in desk.orch("logs", "w-0").stdout, 90)


def test_a_rank_that_is_too_late_for_an_attempt_counts_it_like_the_others(cluster):
    desk = cluster(nodes=1)
    ps = {"command": f"{PATIENT}; echo warm; sleep 999", "ready": {"log": "warm"}, "service": True}
    ranks = {"count": 2, "restarts": 1, "after": "first"}
    command = "echo try $TORCHELASTIC_RESTART_COUNT; test $ORCH_RESTARTS = 1"
    desk.inventory(
        job_with_roles({"first": ps, "worker": ranks}, command=command, framework="torch")
    )
    desk.orch("deploy")
    until(lambda: "w-0, w-1: for first-0 to be ready" in desk.status()["waiting_for"], 90)
    tasks = [p.outer_pid for p in desk.nodes[0].processes() if p.name == "orch:task"]
    late = [pid for pid in tasks if b"SLURM_PROCID=1" in Path(f"/proc/{pid}/environ").read_bytes()]
    with frozen(late):
        desk.login.write("go", "")
        until(lambda: desk.process("w-0")["restarts"] == 1, 60)

    desk.orch("wait", timeout=120)
    assert [desk.orch("logs", name, "--grep", "^try").stdout for name in ("w-0", "w-1")] == [
        "try 0\ntry 1\n",
        "try 1\n",
    ]


def test_a_second_desk_finds_and_kills_a_queued_run_that_clean_leaves_alone(cluster):
    desk = cluster(nodes=1)
    desk.inventory(job_with_roles(command=PATIENT), {"partition": "closed"})
    run = desk.json("deploy")["run"]
    folder = desk.login.home / ".orchestrator/runs" / run
    shutil.rmtree(desk.env["XDG_STATE_HOME"])

    assert "pending" in desk.orch("runs").stdout
    desk.orch("clean", "--yes", check=None)
    desk.orch("clean", "--run", run, "--yes", check=None)
    assert folder.exists()
    assert run in desk.orch("kill").stdout
    assert desk.queue() == []
    desk.orch("clean", "--yes")
    assert not folder.exists()


def test_nothing_is_taken_for_ended_while_the_controller_is_down(cluster):
    desk = cluster(nodes=1, config=["MessageTimeout=4"])
    desk.inventory(job_with_roles(), {"partition": "closed"})
    run = desk.json("deploy")["run"]
    desk.admin("scontrol shutdown slurmctld")
    until(lambda: "DOWN" in desk.admin("scontrol ping || true"))

    status = desk.status(check=None)
    desk.orch("clean", "--yes", check=None)
    killed = desk.orch("kill", check=1)

    assert status["state"] == "unreachable"
    assert "Unable to contact slurm controller" in status["unreachable"]["gpu1"]
    assert (desk.login.home / ".orchestrator/runs" / run).exists()
    assert "unchecked" in killed.stderr
    assert desk.status(check=None)["state"] == "unreachable"
    desk.admin("slurmctld </dev/null &>/dev/null")
    until(lambda: desk.status(check=None)["state"] == "killed", 60)
    assert desk.queue() == []


def test_a_partial_kill_is_finished_by_a_later_verb_that_spares_anothers_namesake(cluster):
    desk = cluster(nodes=1, config=["MessageTimeout=4"])
    desk.inventory(job_with_roles(), {"partition": "closed"})
    bob = another_laptop(desk.folder / "bob")
    ours = desk.json("deploy")["run"]
    his = desk.json("deploy", "--replace", **bob)["run"]
    desk.admin("scontrol shutdown slurmctld")
    until(lambda: "DOWN" in desk.admin("scontrol ping || true"))
    assert f"`orch kill {ours}`" in desk.orch("kill", check=1).stderr
    desk.admin("slurmctld </dev/null &>/dev/null")
    until(lambda: "UP" in desk.admin("scontrol ping || true"))

    assert "Finishing the kill" in desk.orch("status", his).stderr

    assert desk.queue() and all(his in line for line in desk.queue())
    assert desk.json("resume")["run"] == ours
    desk.orch("kill", **bob)
