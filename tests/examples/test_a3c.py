"""The A3C example, from deploy to its end."""

import json
import os
import signal
import sys
from functools import partial

import pytest
import yaml

from tests.support.hosts import finish
from tests.support.jobs import await_end, folder_of, states
from tests.support.pythons import CHECKOUT, VENV
from tests.support.tensorboard import curves
from tests.support.wait import until
from tests.support.wheels import make_bare

WORKERS = ["w-0", "w-1", "w-2", "w-3"]


def has_a_point(host, status, worker):
    files = folder_of(host, status).glob(f"logdir/{worker}/*")
    return any(b"mean_return" in path.read_bytes() for path in files)


def test_shipped_inventory_trains_to_the_end_on_this_machine(local_desk):
    desk = local_desk
    desk.copy("hosts.yaml")
    desk.copy("examples/a3c")
    table = desk.make("deploy", "HOSTS=gpu1,gpu2", "ARGS=--set steps=500").stdout
    assert all(name in table for name in ["ps-0", *WORKERS])
    desk.make("wait", timeout=150)
    await_end(desk)
    status = json.loads(desk.make("status", "ARGS=--json").stdout)
    assert states(status) == {"ps-0": "stopped", **dict.fromkeys(WORKERS, "succeeded")}
    assert desk.make("logs", "P=w-3").stdout.endswith("finished 500 steps\n")


def test_over_ssh_one_tensorboard_shows_every_hosts_curves_live(desk):
    desk.copy("examples/a3c")
    job = yaml.safe_load((CHECKOUT / "hosts.yaml").read_text())["job"]
    del job["packages"]  # These hosts have the packages, and no index.
    desk.inventory(job)
    status = desk.json("deploy", "--hosts", "gpu1,gpu2", "--set", "steps=999999999", timeout=150)
    hosts = {process["name"]: process["host"] for process in status["processes"]}
    assert hosts == {"ps-0": "gpu1", "w-0": "gpu1", "w-1": "gpu1", "w-2": "gpu2", "w-3": "gpu2"}
    pids = {process["name"]: process["pid"] for process in status["processes"]}
    for worker in WORKERS:  # paused once it has a point, to leave the CPU to TensorBoard
        until(partial(has_a_point, desk.hosts[hosts[worker]], status, worker), 90)
        os.kill(pids[worker], signal.SIGSTOP)
    assert not (folder_of(desk.hosts["gpu1"], status) / "logdir/w-3").exists()

    tunnel = desk.spawn("tensorboard", program=[VENV / "bin/inv"])
    url = tunnel.stdout.readline().strip()
    assert url.startswith("http://127.0.0.1:"), tunnel.stderr.read()

    def points():
        found = curves(url)
        return [len(found.get((worker, "mean_return"), [])) for worker in WORKERS]

    at_first = until(lambda: all(counts := points()) and counts, 90)
    os.kill(pids["w-3"], signal.SIGCONT)
    until(lambda: points()[3] > at_first[3], 60)
    tunnel.send_signal(signal.SIGINT)
    assert tunnel.wait(30) in (0, 130)
    assert "nothing is left" in desk.inv("kill").stdout
    await_end(desk)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_shipped_inventory_trains_on_bare_hosts_once_local_is_deleted(desk, online, tmp_path):
    desk.copy("examples/a3c")
    wheelhouse = tmp_path / "wheels"
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", wheelhouse]
    finish(
        [*online, *download, "uv", "-r", CHECKOUT / "examples/a3c/requirements.txt"], timeout=200
    )
    for host in desk.hosts.values():
        make_bare(host, wheelhouse)
    desk.write("hosts.yaml", (CHECKOUT / "hosts.yaml").read_text().replace("  local: true\n", ""))
    # The wheels are for this version of Python, which the system's may not be.
    python = f"UV_PYTHON={os.path.realpath(sys.executable)}"
    done = desk.orch("deploy", "--set", "steps=500", "--env", python, "--follow", timeout=300)
    assert done.stdout.count("finished 500 steps") == 4
    for host in desk.hosts.values():
        assert list(host.home.glob(".orchestrator/environments/*/bin/tensorboard"))
