"""No verb retries a rejected login, since servers block an address that keeps failing."""

import re
import sys

import pytest

from tests.support.desk import patched_orch
from tests.support.jobs import job
from tests.support.sshd import free_port
from tests.support.wait import until

SAY_WHEN_WAITING = """
from orchestrator.backends.ssh.run import SshRun
await_change = SshRun.await_change
SshRun.await_change = lambda *args: print("running", flush=True) or await_change(*args)
"""
API = """
import orchestrator, time
run = orchestrator.find_run()
print(run.status().state, flush=True)
for _ in range(40):
    run.status()
    time.sleep(0.05)
try:
    run.wait()
except orchestrator.Unreachable as error:
    raise SystemExit(error.message)
"""


def failed_logins(sshd):
    endings = r"(closed by|Disconnected from|reset by) authenticating user"
    return len(re.findall(endings, sshd.log.read_text()))


def expire_key(sshd):
    """Take the key away, and drop the connections that are open."""
    sshd.authorized_keys.write_text("")
    sshd.drop_connections()


@pytest.mark.parametrize(
    "words",
    [
        ["wait"],
        pytest.param(["status", "--watch"], marks=pytest.mark.slow),
        pytest.param(["logs", "-f"], marks=pytest.mark.slow),
        pytest.param(["deploy", "--hosts", "gpu1", "-f"], marks=pytest.mark.slow),
        pytest.param([], marks=pytest.mark.slow),
    ],
    ids=lambda words: words[0] if words else "api",
)
def test_a_verb_that_stays_ends_after_one_rejected_login(desk, words):
    sshd = desk.hosts["gpu1"].sshd
    key = sshd.authorized_keys.read_text()
    desk.inventory(job("echo training; sleep 600", workers=1))
    if "deploy" not in words:
        desk.orch("deploy", "--hosts", "gpu1")
    program = patched_orch(SAY_WHEN_WAITING) if words else [sys.executable, "-c", API]
    verb = desk.spawn(*words, program=program)
    until(lambda: re.search("training|running", verb.stdout.readline().lower()))

    expire_key(sshd)
    try:
        assert verb.wait(60) != 0
        assert "rejected" in verb.stderr.read()
        assert until(lambda: failed_logins(sshd)) == 1
    finally:
        sshd.authorized_keys.write_text(key)


@pytest.mark.slow
def test_tensorboard_ends_after_one_rejected_login(desk):
    sshd = desk.hosts["gpu1"].sshd
    key = sshd.authorized_keys.read_text()
    desk.inventory(job(workers=1, tensorboard=True))
    desk.orch("deploy", "--hosts", "gpu1")
    verb = desk.spawn("tensorboard", "--port", str(free_port()))
    until(lambda: "http" in verb.stdout.readline(), 90)

    expire_key(sshd)
    try:
        assert verb.wait(60) != 0
        assert until(lambda: failed_logins(sshd)) <= 2  # Its tunnel is a login of its own.
    finally:
        sshd.authorized_keys.write_text(key)


@pytest.mark.slow
def test_a_kill_that_was_rejected_is_not_retried_by_other_commands(desk):
    sshd = desk.hosts["gpu1"].sshd
    key = sshd.authorized_keys.read_text()
    desk.inventory(job(workers=1))
    run = desk.json("deploy", "--hosts", "gpu1")["run"]
    other = desk.json("deploy", "--hosts", "gpu2", "--name", "other")["run"]

    expire_key(sshd)
    desk.orch("kill", run, check=1)
    for _ in range(2):
        assert f"`orch kill {run}`" in desk.orch("status", other).stderr
    assert failed_logins(sshd) == 1

    sshd.authorized_keys.write_text(key)
    desk.orch("kill", run)
    assert run not in desk.orch("status", other).stderr


@pytest.mark.slow
def test_a_host_whose_key_is_no_longer_known_is_not_dialled_again_and_again(desk):
    sshd = desk.hosts["gpu1"].sshd
    desk.inventory(job(workers=1))
    desk.orch("deploy", "--hosts", "gpu1")
    verb = desk.spawn("wait", program=patched_orch(SAY_WHEN_WAITING))
    verb.stdout.readline()

    (desk.home / ".ssh/known_hosts").write_text("")
    sshd.drop_connections()
    try:
        assert verb.wait(60) != 0
        assert "not in known_hosts" in verb.stderr.read()
    finally:
        desk.ssh.trust(sshd)
