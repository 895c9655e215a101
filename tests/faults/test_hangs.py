"""A rank that freezes is a stall. A host that is suspended or cut off is none."""

import os
import signal
import time
from contextlib import contextmanager

import pytest

from tests.support.jobs import await_log, events_of, job_with_roles, log_of
from tests.support.wait import until
from tests.transport.rig import frozen

LIMIT = 4
# The ranks take turns, so each falls silent as soon as the other is away. They use UDP, since the
# back-off of TCP would keep them silent for longer than the limit after a cut is mended.
RANK = """\
import contextlib, os, socket, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
peer = socket.socket(type=socket.SOCK_DGRAM)
is_first = os.environ["RANK"] == "0"
peer.bind(("", address[1] if is_first else 0))
peer.settimeout(None if is_first else 0.3)
while True:
    with contextlib.suppress(OSError):
        if is_first:
            address = peer.recvfrom(1)[1]
        peer.sendto(b".", address)
        if not is_first:
            peer.recv(1)
        print("step of attempt", os.environ["ORCH_RESTARTS"], flush=True)
    time.sleep(0 if is_first else 0.1)
"""

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


def deploy(desk):
    desk.write("rank.py", RANK)
    worker = {"count": "per-host", "command": "python3 rank.py", "restarts": 1, "stall": LIMIT}
    desk.inventory(job_with_roles({"worker": worker}, framework="torch"))
    status = desk.json("deploy")
    await_log(desk, status, "w-1", "step of attempt 0")
    return status


def suspended(host):
    return frozen([process.outer_pid for process in host.processes()])


@contextmanager
def cut_off(host):
    host.cut()
    try:
        yield
    finally:
        host.mend()


def test_only_the_frozen_rank_is_a_stall(lab):
    desk = lab()
    status = deploy(desk)
    for fault, host in [(suspended, "gpu2"), (suspended, "gpu1"), (cut_off, "gpu2")]:
        with fault(desk.hosts[host]):
            time.sleep(LIMIT + 1.5)
        length = len(log_of(desk, status, "w-1"))
        until(lambda before=length: len(log_of(desk, status, "w-1")) > before + 200, 60)
        assert "attempt 1" not in log_of(desk, status, "w-1"), (fault, host)

    (rank,) = [each for each in desk.hosts["gpu2"].processes() if "rank.py" in each.cmdline]
    os.kill(rank.outer_pid, signal.SIGSTOP)
    await_log(desk, status, "w-1", "step of attempt 1")
    (stall,) = [cause for kind, cause in events_of(desk, status, "w-1") if kind == "stalled"]
    assert "because of w-1: w-0 is at rank.py:10; w-1 is stopped at rank.py:" in stall


@contextmanager
def suspended_by_slurm(desk):
    (job,) = desk.queue("%i")
    desk.admin(f"scontrol suspend {job}")
    try:
        yield
    finally:
        desk.admin(f"scontrol resume {job}")


@pytest.mark.slurm
def test_a_suspended_job_and_a_node_that_is_cut_off_are_no_stall(cluster):
    desk = cluster()
    desk.write("rank.py", RANK)
    worker = {"count": "per-host", "command": "python3 rank.py", "stall": LIMIT}
    desk.inventory(job_with_roles({"worker": worker}, framework="torch"), slurm={"nodes": 2})
    desk.orch("deploy")

    def steps():
        return desk.orch("logs", "w-1", check=None).stdout.count("step")

    until(steps, 90)
    node = desk.hosts[desk.process("w-1")["host"]]
    for fault in (suspended_by_slurm(desk), cut_off(node)):
        with fault:
            time.sleep(LIMIT + 4)
        before = steps()
        until(lambda before=before: steps() > before + 10, 60)
    assert desk.status()["state"] == "running"
