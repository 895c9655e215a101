"""The examples' own files, unchanged, on a real scheduler."""

import json
import re

import pytest
import yaml

from tests.support.pythons import CHECKOUT
from tests.support.wait import until

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]


def test_a3c_trains_and_its_outputs_reach_the_desk(cluster):
    desk = cluster()
    desk.copy("examples/a3c")
    job = yaml.safe_load((CHECKOUT / "hosts.yaml").read_text())["job"]
    del job["packages"]  # These hosts have the packages, and no index.
    desk.inventory(job)

    followed = desk.orch("deploy", "--set", "steps=3000", "--follow", timeout=180).stdout

    assert followed.count("finished 3000 steps") == 4
    assert desk.states() == {"ps-0": "stopped", **{f"w-{n}": "succeeded" for n in range(4)}}
    assert desk.queue() == []
    assert "succeeded" in desk.orch("runs").stdout
    desk.orch("pull")
    assert len(list(desk.project.glob("pulled/**/*tfevents*"))) == 4
    url = desk.spawn("tensorboard").stdout.readline().strip()
    fetch = f"import urllib.request as r; print(r.urlopen('{url}data/runs').read().decode())"
    until(lambda: len(json.loads(desk.run("python", "-c", fetch).stdout)) == 4, 90)


def test_each_actor_finds_its_own_trainer_on_nodes_with_an_older_python(cluster, python38):
    desk = cluster()
    for node in desk.nodes:
        node.root(f"mount --bind {python38.resolve()} $(realpath /usr/bin/python3)")
    desk.copy("examples/population")
    desk.inventory(python="/usr/bin/python3", interface="eth0")
    version = desk.slurm("srun /usr/bin/python3 -V")

    desk.orch("deploy", "--job", "examples/population/job.yaml")
    desk.orch("wait", timeout=180)

    assert version.startswith("Python 3.8")
    assert desk.orch("logs", "trainer").stdout.count("learned from 600 games") == 2
    trainers = [each for each in desk.status()["processes"] if each["role"] == "trainer"]
    assert [each["gpus"] for each in trainers] in ([[0], [1]], [[1], [0]], [[0], [0]])


def test_ddp_runs_as_one_job_on_two_nodes(cluster, venv_all):
    desk = cluster()
    desk.use_venv(venv_all)
    desk.copy("examples/torch")
    desk.inventory(slurm={"nodes": 2})

    desk.orch("deploy", "--job", "examples/torch/job.yaml", "--gpus", "0")
    desk.orch("wait", timeout=300)

    logs, processes = desk.orch("logs").stdout, desk.status()["processes"]
    assert "rank 0 of 2" in logs and "rank 1 of 2" in logs
    norms = re.findall(r"final weight norm (\S+)", logs)
    assert len(norms) == 2 and norms[0] == norms[1]
    assert [each["host"] for each in processes] == ["gpu2", "gpu3"]
    assert len({each["slurm_job"] for each in processes}) == 1


def test_tensorflow_finds_its_cluster_across_three_jobs(cluster, venv_all):
    desk = cluster()
    desk.use_venv(venv_all)
    desk.copy("examples/tensorflow")
    desk.inventory()

    desk.orch("deploy", "--job", "examples/tensorflow/parameter_server.yaml", "--gpus", "0")
    desk.orch("wait", timeout=360)

    assert desk.states() == {"chief-0": "succeeded", "ps-0": "stopped", "w-0": "stopped"}
