"""What frameworks are told of their cards."""

import subprocess

import pytest

from orchestrator.core.command.frameworks import variables
from orchestrator.core.command.process import Layer, Process
from orchestrator.core.command.script import script
from orchestrator.core.model.job import Framework, Host, Job, Role
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost


def environments(framework, cards, **keys):
    job = Job("job", [Role("worker", "true", collective=True)], framework=framework, **keys)
    slots = [Placement(f"w-{n}", "worker", n, "a", 12222 + n, own) for n, own in enumerate(cards)]
    plan = Plan("run", job, [PlannedHost(Host("a"), "127.0.0.1", "/home", "/root")], slots)
    found = (variables(plan, slots, slot, {}, 0) for slot in slots)
    return [{**each.defaults, **each.fixed} for each in found]


@pytest.mark.parametrize(
    ("cards", "visible", "local_ranks"),
    [
        ([[5], [2]], "5,2", "01"),
        ([[2], [2], [5], [5]], "2,5", "0011"),
        ([[0, 1], [4, 5]], "0,1,4,5", "01"),
        ([[], []], "", "01"),
    ],
)
def test_local_rank_finds_a_torch_rank_its_cards(cards, visible, local_ranks):
    ranks = environments(Framework.TORCH, cards)
    assert {rank["CUDA_VISIBLE_DEVICES"] for rank in ranks} == {visible}
    assert [rank["LOCAL_RANK"] for rank in ranks] == list(local_ranks)


def test_jax_counts_among_the_cards_that_it_can_see():
    ranks = environments(Framework.JAX, [[2, 3], [6, 7]])
    assert [rank["JAX_LOCAL_DEVICE_IDS"] for rank in ranks] == ["0,1", "0,1"]


@pytest.mark.parametrize(
    ("framework", "name", "value"),
    [
        (Framework.JAX, "XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
        (Framework.TENSORFLOW, "TF_FORCE_GPU_ALLOW_GROWTH", "true"),
        (None, "XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
        (None, "TF_FORCE_GPU_ALLOW_GROWTH", "true"),
    ],
)
def test_processes_on_one_card_do_not_take_its_memory_in_advance(framework, name, value):
    ranks = environments(framework, [[0], [0], [1]])
    assert [rank.get(name) for rank in ranks] == [value, value, None]
    beside_strangers = environments(framework, [[0], []], share_gpus=True)
    assert [rank.get(name) for rank in beside_strangers] == [value, None]


@pytest.mark.parametrize("framework", [Framework.TORCH, Framework.JAX])
def test_an_interface_is_named_exactly_and_yields_to_the_users_own(framework):
    job = Job("job", [Role("worker", "true", collective=True)], framework=framework)
    slots = [Placement("w-0", "worker", 0, "a", 12222)]
    host = PlannedHost(Host("a", interface="bond0"), "127.0.0.1", "/h", "/r", interface="bond0")
    found = variables(Plan("run", job, [host], slots), slots, slots[0], {}, 0)
    defaults = {**found.defaults, "ODD": "a $b `c` }'\""}
    command = 'echo "$NCCL_SOCKET_IFNAME $GLOO_SOCKET_IFNAME $ODD"'
    layers = [Layer({}, "export GLOO_SOCKET_IFNAME=mine")]
    text = script(Process("w-0", command, "/", layers, fixed=found.fixed, defaults=defaults))
    said = subprocess.check_output(["bash", "-c", text], text=True)
    assert said == f"=bond0 mine {defaults['ODD']}\n"
