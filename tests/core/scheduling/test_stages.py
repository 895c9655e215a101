from dataclasses import replace

from orchestrator.core.model.host_info import Card
from orchestrator.core.model.job import Host, Job, Role
from orchestrator.core.model.placement import Placement
from orchestrator.core.scheduling import placer
from orchestrator.core.slurm import options
from orchestrator.core.slurm.group import deal_cards
from tests.core.scheduling.cluster_model import room

TRAIN = Role("train", "x", count=2, gpus=1)
EVAL = Role("eval", "x", gpus=1, after=["train"], after_success=["train"])


def with_cards(count):
    cards = [Card(index, f"GPU-{index}", "A100") for index in range(count)]
    return {"a": replace(room("a"), cards=cards)}


def cards_of(placements):
    return [placement.gpus for placement in placements]


def test_later_roles_share_the_freed_cards_but_not_with_each_other():
    job = Job("j", [EVAL, replace(EVAL, name="export"), TRAIN])
    assert cards_of(placer.place(job, [Host("a", slots=2)], with_cards(2))) == [[0], [1], [0], [1]]


def test_a_trial_takes_only_what_it_uses_at_one_time():
    job = Job("j", [replace(TRAIN, count=1, gpus=0.5), replace(EVAL, gpus=0.5)])
    hosts = [Host("a", slots=2)]
    first = placer.place_trial(job, hosts, with_cards(1), [])
    assert cards_of(placer.place_trial(job, hosts, with_cards(1), first)) == [[0], [0]]


def test_a_trial_under_slurm_asks_for_the_cards_of_its_largest_stage():
    assert options.for_allocation({}, [TRAIN, EVAL])["gres"] == "gpu:2"
    names = [("train", 0), ("train", 1), ("eval", 0)]
    placements = [Placement(f"{role}-{index}", role, index, "n", 0) for role, index in names]
    assert cards_of(deal_cards(Job("j", [TRAIN, EVAL]), placements, "4,5")) == [[4], [5], [4]]
