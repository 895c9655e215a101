import json
import re

import pytest

from tests.frameworks.jobs import HEAVY, PATIENCE, follow, hosts_and_states

pytestmark = HEAVY

DUMP = """\
import json, os, sys
os.write(1, b"SEEN" + json.dumps({**os.environ, "argv": sys.argv}).encode() + b"\\n")
"""
FSDP = """\
distributed_type: FSDP
num_processes: 2
mixed_precision: fp16
fsdp_config: {fsdp_version: 2, fsdp_offload_params: true, fsdp_state_dict_type: FULL_STATE_DICT}
"""
# These are what training code reads. The address, the port and the run's id are ours to choose.
COMPARED = re.compile(r"argv|.*(RANK|_SIZE)|ROLE_NAME|(ACCELERATE|FSDP)_.*|OMP_NUM_THREADS")
ZERO_2 = """\
import argparse, deepspeed, torch
parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, required=True)
parser.parse_args()
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # It would need a C++ compiler.
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
config = {"train_micro_batch_size_per_gpu": 8, "zero_optimization": {"stage": 2}}
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
torch.manual_seed(1 + engine.global_rank)
for step in range(60):
    x = torch.randn(8, 4)
    loss = (engine(x) - x.sum(1, keepdim=True)).square().mean()
    engine.backward(loss)
    engine.step()
print(f"stage {engine.zero_optimization_stage()} of {engine.world_size}: {model.weight.sum():.6f}")
"""


def seen_by_ranks(text):
    found = [json.loads(dump) for dump in re.findall(r"SEEN(\{.*\})", text)]
    return sorted(found, key=lambda seen: seen["RANK"])


@pytest.mark.parametrize(
    "line",
    [
        "python -m torch.distributed.launch --nproc_per_node=2 --role trainer dump.py -x 1",
        "accelerate launch --config_file fsdp.yaml --dynamo_backend eager dump.py -x 1",
        "deepspeed --num_gpus 2 dump.py -x 1",
    ],
    ids=["torch", "accelerate", "deepspeed"],
)
def test_each_rank_sees_what_it_would_under_the_real_launcher(cluster, line):
    gpu1 = cluster.hosts["gpu1"]
    for place in (cluster, gpu1):
        place.write("dump.py", DUMP)
        place.write("fsdp.yaml", FSDP)
    real = cluster.spawn("gpu1", f"bash -lc '{line}'", program=["ssh"])
    output = follow(cluster, "--", *line.split())
    printed = real.communicate(timeout=PATIENCE)
    theirs = seen_by_ranks(printed[0])

    assert "as 2 ranks on 1 host" in output and len(theirs) == 2, printed
    for our, their in zip(seen_by_ranks(output), theirs, strict=True):
        expected = {name: value for name, value in their.items() if COMPARED.fullmatch(name)}
        assert {name: our.get(name) for name in expected} == expected


def test_deepspeed_zero_2_trains_one_model_on_the_cpus_of_two_hosts(cluster):
    cluster.write("train.py", ZERO_2)
    line = "deepspeed --num_nodes 2 --num_gpus 1 train.py"
    output = follow(cluster, "--", *line.split())

    first, second = re.findall(r"stage 2 of 2: (\S+)", output)
    assert first == second and float(first) == pytest.approx(4, abs=0.5)
    assert [host for host, _ in hosts_and_states(cluster).values()] == ["gpu1", "gpu2"]
