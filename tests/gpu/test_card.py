"""`make test-gpu` runs these. With the simulated card, torch works on the CPU."""

import re

import pytest

from tests.frameworks.jobs import HEAVY, PATIENCE
from tests.support.jobs import log_of
from tests.support.wait import until

pytestmark = HEAVY

TRAIN = """\
import os, sys, torch, torch.distributed as dist
device = sys.argv[1]
dist.init_process_group("nccl" if device == "cuda" else "gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs = torch.randn(256, 8, device=device)
for step in range(100):
    optimizer.zero_grad()
    loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
    loss.backward()
    optimizer.step()
loss = loss.detach()
dist.all_reduce(loss)
print(f"loss {loss.item():.6f} on {loss.device.type} with {dist.get_backend()}")
print(f"{dist.get_world_size()} rank on card {os.environ['CUDA_VISIBLE_DEVICES']}")
dist.destroy_process_group()
"""
TOO_BIG = """\
import torch
torch.empty(4 * torch.cuda.get_device_properties(0).total_memory, dtype=torch.uint8, device="cuda")
"""
HELD_MB = 1024
HOLD = f"""\
import sys, time, torch
held = torch.empty({HELD_MB} << 20, dtype=torch.uint8, device=sys.argv[1])
print("holding", flush=True)
time.sleep(600)
"""


def test_a_group_of_one_rank_trains_on_its_card(machine):
    desk = machine.desk
    desk.write("train.py", TRAIN)
    command = (machine.python, "train.py", machine.device)
    done = desk.orch("deploy", "--follow", "--framework", "torch", "--", *command, timeout=PATIENCE)
    loss, device, backend = re.search(r"loss (\S+) on (\w+) with (\w+)", done.stdout).groups()
    assert float(loss) < 0.001
    assert (device, backend) == (("cuda", "nccl") if machine.is_real else ("cpu", "gloo"))
    assert f"1 rank on card {machine.index}" in done.stdout


@pytest.mark.parametrize("machine", ["real"], indirect=True)
def test_running_out_of_cuda_memory_is_named_as_the_cause(machine):
    desk = machine.desk
    desk.write("too_big.py", TOO_BIG)
    desk.orch("deploy", "--follow", "--", machine.python, "too_big.py", check=1, timeout=PATIENCE)
    assert desk.status(check=None)["failure"]["cause"] == "CUDA out of memory"


def test_a_card_is_busy_while_a_run_holds_it_and_kill_frees_its_memory(machine):
    desk = machine.desk
    idle_mb = machine.card()["used_mb"]
    desk.write("hold.py", HOLD)
    status = desk.json("deploy", "--", machine.python, "hold.py", machine.device)
    until(lambda: "holding" in log_of(desk, status, "w-0"), PATIENCE)
    pid = status["processes"][0]["pid"]
    if not machine.is_real:
        desk.gpus.busy(0, pid, idle_mb + HELD_MB)
    card = machine.card()
    assert (card["free"], card["processes"]) == (False, {status["run"]: ["w-0"]})
    assert card["used_mb"] >= idle_mb + HELD_MB // 2
    assert "reserved by" in desk.orch("deploy", "--name", "b", "--", "true", check=1).stderr

    desk.orch("kill")
    assert pid not in [process.pid for process in desk.processes()]
    if not machine.is_real:
        desk.gpus.free(0)
    until(lambda: machine.card()["free"], 60)
    assert machine.card()["used_mb"] < idle_mb + HELD_MB // 2


def test_a_card_that_another_program_uses_is_waited_for(machine):
    desk = machine.desk
    script = desk.write("hold.py", HOLD)
    env = {"CUDA_VISIBLE_DEVICES": machine.uuid}
    other = desk.spawn(script, machine.device, program=[machine.python], env=env)
    assert other.stdout.readline() == "holding\n"
    if not machine.is_real:
        desk.gpus.busy(0, other.pid)
    assert not machine.card()["free"]
    assert "--queue" in desk.orch("deploy", "--", "true", check=1).stderr
    assert desk.json("deploy", "--queue", "--", "true")["state"] == "pending"

    other.kill()
    other.wait()
    if not machine.is_real:
        desk.gpus.free(0)
    desk.orch("wait", timeout=PATIENCE)
    assert desk.process("w-0")["gpus"] == [machine.index]
