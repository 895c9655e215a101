from dataclasses import replace

import pytest

from orchestrator.core.errors import Unavailable
from orchestrator.core.model.host_info import Card, FreeResources
from orchestrator.core.model.job import Host, Job, Role
from orchestrator.core.scheduling import card_pool, placer

GIB = 2**30


def card(index, name="NVIDIA A100-SXM4-80GB", used=0, **facts):
    busy = "somebody" if used else ""
    sizes = {"free_mb": 81920 - used, "capacity_mb": 81920}
    return Card(index, "", name, used, 81920, 0, busy, **sizes, **facts)


def pool(**cards):
    resources = {
        host: FreeResources(
            host,
            cards=[replace(each, uuid=f"{host}:{each.index}") for each in own],
            free_ports=list(range(2000, 2050)),
        )
        for host, own in cards.items()
    }
    return [Host(name) for name in cards], resources


def seats(hosts, **worker):
    placed = placer.place(Job("j", [Role("worker", "", **worker)]), *hosts)
    return [",".join(each.uuids) for each in placed]


@pytest.mark.parametrize(
    ("name", "matching", "others"),
    [
        ("NVIDIA A100-SXM4-80GB", ["A100", "a100 80gb", "A100-SXM4"], ["A10", "A100 40GB", "100"]),
        ("NVIDIA GeForce RTX 4090", ["4090", "RTX4090", "rtx_4090"], ["409", "4090 Ti"]),
        ("NVIDIA L40S", ["L40S"], ["L4", "L40"]),
        ("NVIDIA RTX A1000", ["A1000"], ["A100"]),
    ],
)
def test_a_model_matches_by_whole_words(name, matching, others):
    assert [each for each in matching + others if card_pool.is_model(name, each)] == matching


def test_a_model_picks_cards_and_its_absence_is_not_waited_for():
    hosts = pool(a=[card(0, "Tesla T4"), card(1)], b=[card(0, "NVIDIA H100 PCIe")], c=[])
    assert seats(hosts, gpu_model=["A100"]) == ["a:1"]
    assert seats(hosts, gpu_model=["A100", "H100"], count="per-gpu") == ["a:1", "b:0"]
    with pytest.raises(Unavailable, match="a:0  Tesla T4, not V100") as refusal:
        seats(hosts, gpu_model=["V100"])
    assert "--queue" not in refusal.value.hint
    with pytest.raises(Unavailable, match="no GPUs"):
        seats(pool(c=[]), gpu_model=["A100"])


def test_a_role_with_a_model_chooses_before_one_without():
    roles = [Role("any", ""), Role("picky", "", gpu_model=["A100"])]
    placed = placer.place(Job("j", roles), *pool(a=[card(0), card(1, "Tesla T4")]))
    assert [each.gpus for each in placed] == [[1], [0]]


def test_memory_goes_to_idle_cards_first_and_then_to_what_is_left():
    hosts = pool(a=[card(0, used=50000)], b=[card(0)])
    assert seats(hosts, gpu_memory=20 * GIB) == ["b:0"]
    assert seats(hosts, gpu_memory=20 * GIB, count=5) == ["a:0", *["b:0"] * 4]
    with pytest.raises(Unavailable, match="31920 MiB to spare") as refusal:
        seats(hosts, gpu_memory=20 * GIB, count=6)
    assert "--queue" in refusal.value.hint
    with pytest.raises(Unavailable, match="only 81920 MiB") as refusal:
        seats(hosts, gpu_memory=81 * GIB)
    assert "--queue" not in refusal.value.hint


def test_ranks_and_the_cards_of_one_process_never_share():
    hosts = pool(a=[card(0), card(1, used=70000), card(2, is_exclusive=True)])
    assert seats(hosts, gpu_memory=GIB, count=2, collective=True) == ["a:0", "a:1"]
    assert seats(hosts, gpu_memory=8 * GIB, gpus=2) == ["a:0,a:1"]
    for asked in ({"count": 3, "collective": True}, {"count": 2, "gpus": 2}):
        with pytest.raises(Unavailable):
            seats(hosts, gpu_memory=8 * GIB, **asked)


def test_a_card_is_either_held_whole_or_shared_by_memory():
    roles = [Role("small", "", gpu_memory=GIB, count=2), Role("whole", "")]
    placed = placer.place(Job("j", roles), *pool(a=[card(0), card(1)]))
    assert [(each.gpus, each.memory_mb) for each in placed] == [([1], 1024), ([1], 1024), ([0], 0)]
