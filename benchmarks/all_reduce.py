"""From the command to the end of a four-rank all-reduce on two hosts, with no delay."""

from collections.abc import Iterator

from benchmarks.common import Clock, Row, await_calm, lab, pdsh
from tests.support.pythons import VENV_ALL

SCRIPT = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
assert total.item() == 4
dist.destroy_process_group()
"""
ROUNDS = 5


def measure() -> Iterator[Row]:
    clock = Clock()
    with lab(2, rtt_ms=0) as desk:
        desk.write("reduce.py", SCRIPT)
        for host in desk.hosts.values():
            host.use_venv(VENV_ALL)
            host.write("reduce.py", SCRIPT)
        roles = {"worker": {"count": 4, "nodes": 2}}
        desk.inventory({"command": "python reduce.py", "framework": "torch", "roles": roles})
        master = desk.hosts["gpu1"].address
        # The others need this to get past a host name that resolves to 127.0.1.1.
        common = "export GLOO_SOCKET_IFNAME=eth0 OMP_NUM_THREADS=1;"
        torchrun = (
            f"{common} {VENV_ALL}/bin/torchrun --nnodes 2 --nproc-per-node 2 --node-rank %n "
            f"--master-addr {master} --master-port 29500 reduce.py"
        )
        bare = (
            f"{common} export MASTER_ADDR={master} MASTER_PORT=29500 WORLD_SIZE=4;"
            f"RANK=$((2 * %n)) {VENV_ALL}/bin/python reduce.py &"
            f"RANK=$((2 * %n + 1)) {VENV_ALL}/bin/python reduce.py && wait $!"
        )
        steps = {
            "ours": lambda: desk.inv("deploy", "--follow"),
            "torchrun by pdsh": lambda: pdsh(desk, torchrun),
            "bare ranks by pdsh": lambda: pdsh(desk, bare),
        }
        steps["ours"]()
        for _ in range(ROUNDS):
            for name, step in steps.items():
                await_calm()
                clock.time(name, step)
    yield clock.ratio("`deploy -f` of an all-reduce", "ours", "torchrun by pdsh")
    yield clock.ratio("`deploy -f` of an all-reduce", "ours", "bare ranks by pdsh")
