"""Real PyTorch ranks that hang, and what `stack` says of them."""

import pytest

from tests.frameworks.jobs import BOTH, HEAVY, PATIENCE
from tests.support.wait import until

pytestmark = HEAVY

TRAIN = """\
import sys, torch, torch.distributed as dist
from data import Samples
dist.init_process_group("gloo")
is_odd = dist.get_rank() == 1
samples = Samples(hangs=is_odd and sys.argv[1] == "loader")
for step, batch in enumerate(torch.utils.data.DataLoader(samples, num_workers=2)):
    if is_odd and step == 3 and sys.argv[1] == "skip":
        continue
    dist.all_reduce(batch)
dist.barrier()
"""
DATA = """\
import threading, torch
class Samples(torch.utils.data.Dataset):
    def __init__(self, hangs):
        self.hangs = hangs
    def __len__(self):
        return 100
    def __getitem__(self, index):
        if self.hangs and index == 3:
            threading.Event().wait()
        return torch.ones(1)
"""
WAITING = "w-[0,2] wait in all_reduce"


@pytest.mark.parametrize(
    ("hang", "summary"),
    [
        ("skip", f"{WAITING}; w-1 waits in barrier"),
        ("loader", f"{WAITING}; w-1 is at train.py:6; a child of w-1 is at data.py:9"),
    ],
)
def test_the_rank_that_the_others_wait_for_is_named(cluster, hang, summary):
    cluster.write("train.py", TRAIN)
    cluster.write("data.py", DATA)
    flags = ("--framework", "torch", "--workers", "3", "--gpus", "0")
    cluster.orch("deploy", *BOTH, *flags, "--", "python", "train.py", hang, timeout=PATIENCE)
    until(lambda: cluster.json("stack")["summary"] == summary, 200)
    stacks = cluster.json("stack")
    assert stacks["odd_one"] == "w-1"
    assert [program["depth"] for program in stacks["processes"][0]["programs"]] == [0, 1, 1]
    assert "multiprocessing/queues.py" in cluster.orch("stack", "w-0").stdout
