"""What `status` measures under Slurm, and when it tidies the queue."""

import json
import sys

import pytest

from tests.support.jobs import job_with_roles
from tests.support.wait import until

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]

HOLDS_MEMORY = """
import sys, time
if sys.argv[1] != "0":
    held = b"x" * 200_000_000
    print("holding", flush=True)
    time.sleep(600)
"""
READ_ONLY = """
from pathlib import Path
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.lookup.discovery import open_run

with Desk(Path.cwd()) as desk:
    (entry,) = run_index.entries()
    assert open_run(desk, entry).status().state == "pending"
"""


def test_watch_shows_each_processes_usage_and_a_sweeps_time_left(cluster):
    desk = cluster(nodes=1)
    (node,) = desk.nodes
    node.gpus.install(2)
    node.gpus.busy(1)
    desk.write("hold.py", HOLDS_MEMORY)
    roles = {"worker": {"gpus": 1}}
    desk.inventory(
        job_with_roles(roles, command="python3 hold.py {n}", matrix={"n": "0..3"}, parallel=2)
    )
    desk.orch("deploy")
    desk.await_state("running", "t1/w-0", "t2/w-0")

    def is_memory_sampled():
        paths = desk.login.home.glob(".orchestrator/**/usage-0.json")
        return sum(json.loads(path.read_text())["memory"] > 200e6 for path in paths) == 2

    until(is_memory_sampled, 60)  # The first sample may come before the memory is all taken.

    watching = desk.spawn("status", "--watch", "--json")
    status = json.loads(watching.stdout.readline())
    watching.terminate()
    watching.communicate()

    running = [process for process in status["processes"] if process["state"] == "running"]
    assert {each["gpus"][0]: each["gpu_utilisation"] for each in running} == {0: 0, 1: 97}
    for process in running:
        assert 200e6 < process["memory"] < 300e6
        assert process["cpu_seconds"] > 0
        assert process["last_line"] == "holding"
    assert status["seconds_left"] > 0
    desk.orch("kill")
    assert not list(desk.login.home.glob(".orchestrator/**/usage-*"))


def test_a_hung_nvidia_smi_neither_delays_a_kill_nor_outlives_it(cluster):
    desk = cluster(nodes=1)
    (node,) = desk.nodes
    node.gpus.hang()

    def is_hanging():
        return any("nvidia-smi" in process.cmdline for process in node.processes())

    desk.inventory(job_with_roles({"worker": {"gpus": 1}}))
    desk.orch("deploy")
    until(is_hanging, 60)

    desk.orch("kill")

    assert desk.states() == {"w-0": "killed"}
    assert not is_hanging()


def test_the_verb_tidies_the_queue_and_a_mere_reading_does_not(cluster):
    desk = cluster(nodes=1)
    closed = {"slurm": {"partition": "closed"}}
    desk.inventory(job_with_roles({"ps": {**closed, "command": "sleep 600"}, "worker": closed}))
    worker = desk.json("deploy")["processes"][1]["slurm_job"]
    desk.slurm(f"scancel {worker}")

    desk.run(sys.executable, "-c", READ_ONLY)
    assert len(desk.queue()) == 1

    assert desk.states() == {"ps-0": "stopped", "w-0": "killed"}
    assert desk.queue() == []
