"""Real torch on networks and under launchers that are not like the test hosts'."""

import pytest

from tests.support.jobs import job

pytestmark = pytest.mark.frameworks

MEET = """\
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
print("total", int(total))
"""


def test_ranks_meet_when_each_hosts_address_is_routed_to_lo(lab, venv_all):
    desk = lab()
    hosts = {}
    for number, host in enumerate(desk.hosts.values(), 1):
        host.use_venv(venv_all)
        other = 3 - number
        host.root(f"ip address add 10.214.0.{number}/32 dev lo")
        host.root(f"ip route add 10.214.0.{other}/32 via 10.213.1.{other}")
        hosts[host.name] = {"address": f"10.214.0.{number}"}
    desk.write("meet.py", MEET)
    desk.inventory(job("python meet.py", framework="torch"), hosts)

    assert desk.orch("deploy", "--follow", timeout=170).stdout.count("total 2") == 2


def test_the_error_beneath_torchrun_is_the_one_that_is_shown(local_desk, venv_all):
    local_desk.write("train.py", "import no_such_package\n")
    command = f"{venv_all}/bin/python -m torch.distributed.run --master-port {{port}} train.py"
    local_desk.inventory(job(command, workers=1, framework="none"))

    said = local_desk.orch("deploy", "--hosts", "gpu1", "--follow", check=1, timeout=170).stdout

    verdict = said.partition("w-0 failed on gpu1")[2]
    assert "missing module no_such_package" in verdict and "ChildFailedError" not in verdict


def test_a_dataloader_that_fills_shared_memory_is_told_so(lab, venv_all):
    desk = lab(1)
    (host,) = desk.hosts.values()
    host.use_venv(venv_all)
    host.root("mount -t tmpfs -o size=1m tmpfs /dev/shm")
    loader = "torch.utils.data.DataLoader([torch.ones(2**21)] * 4, num_workers=1, timeout=20)"
    desk.write("train.py", f"import torch\nlist({loader})\n")
    desk.inventory(job("python train.py", workers=1))

    said = desk.orch("deploy", "--follow", check=1, timeout=170).stdout

    assert "/dev/shm is too small" in said.partition("w-0 failed on gpu1")[2], said
