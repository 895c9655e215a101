"""Without --hosts, the inventory is a pool."""

import json

import pytest

from tests.support.jobs import job
from tests.support.verbs import mute_host


def hosts_of(status):
    return [process["host"] for process in status["processes"]]


def test_a_dead_host_is_passed_over_unless_it_is_named_or_needed(desk):
    desk.inventory(job(workers=2))
    desk.hosts["gpu1"].sshd.stop()

    assert "gpu1" in desk.orch("deploy", "--hosts", "gpu1,gpu2", check=1).stderr
    assert "gpu1" in desk.orch("deploy", "--workers", "per-host", check=1).stderr
    assert "The run does without gpu1." in desk.orch("deploy").stderr
    assert hosts_of(desk.status()) == ["gpu2", "gpu2"]


def test_a_silent_host_is_not_waited_for(desk):
    listener, mute = mute_host()
    # On a busy machine, the usual timeout could pass before the host counts as late.
    desk.ssh.config.write_text("Host *\n  ConnectTimeout 600\n" + desk.ssh.config.read_text())
    with listener:
        desk.inventory(job(workers=2), hosts={"mute": mute})
        assert "mute: it has not answered yet" in desk.orch("deploy").stderr
        assert hosts_of(desk.status()) == ["gpu1", "gpu2"]
        desk.orch("kill")


def delay_login_of_gpu1(desk, seconds):
    gpu1 = desk.hosts["gpu1"]
    proxy = f"sh -c 'sleep {seconds}; exec ssh -W {gpu1.address}:{gpu1.sshd.port} gpu2'"
    slow = f"Host gpu1\n  ConnectTimeout 60\n  ProxyCommand {proxy}\nHost *\n"
    desk.ssh.config.write_text(slow + desk.ssh.config.read_text())


@pytest.mark.slow
def test_a_late_host_that_comes_while_the_others_are_probed_is_used(desk):
    delay_login_of_gpu1(desk, 4)
    came = desk.folder / "came"
    first_steps = {
        "gpu1": f"touch {came}",
        "gpu2": f"until [ -e {came} ]; do sleep 1; done; sleep 3",
    }
    hosts = {}
    for name, step in first_steps.items():
        python = desk.hosts[name].write("slow-python", f'#!/bin/sh\n{step}\nexec python3 "$@"\n')
        python.chmod(0o755)
        hosts[name] = {"python": str(python)}
    desk.inventory(job(workers=2), hosts=hosts)
    assert hosts_of(desk.json("deploy")) == ["gpu1", "gpu2"]


@pytest.mark.slow
def test_a_local_host_does_not_make_a_slow_login_late(desk):
    here = desk.add_local_host("here")
    delay_login_of_gpu1(desk, 2)
    hosts = {"here": here.settings, "gpu1": desk.hosts["gpu1"].settings}
    desk.write("hosts.yaml", json.dumps({"hosts": hosts, "job": job(workers=2)}))
    assert hosts_of(desk.json("deploy", "--dry-run")) == ["here", "gpu1"]


def test_ranks_take_few_hosts_unless_told_otherwise(local_desk):
    local_desk.inventory(job(workers=2, framework="torch"))

    def planned(*flags):
        return hosts_of(local_desk.json("deploy", "--dry-run", *flags))

    assert planned() == ["gpu1", "gpu1"]
    assert planned("--nodes", "2") == planned("--hosts", "gpu1,gpu2") == ["gpu1", "gpu2"]
    assert "cannot cover 3 hosts" in local_desk.orch("deploy", "--nodes", "3", check=2).stderr
