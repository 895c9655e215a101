from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from orchestrator.core.errors import Unavailable
from orchestrator.core.model.host_info import Card, FreeResources
from orchestrator.core.model.job import PER_GPU, PER_HOST, Host, Job, Role
from orchestrator.core.scheduling.placer import place, place_trial

PORTS = list(range(12222, 12322))
NEEDS = st.sampled_from([0, 0.1, 0.25, 1 / 3, 0.5, 0.6, 1, 2, 3])


def room(name, cards="", **fields):
    """`cards` has a letter for each card: f for free, b for busy."""
    made = [Card(n, f"GPU-{name}-{n}", busy="ann" * (c == "b")) for n, c in enumerate(cards)]
    return FreeResources(name, 64, made, free_ports=PORTS, **fields)


def worker(**fields):
    return Role("worker", "true", **fields)


def seats(roles, hosts=None, share_gpus=False, **cards):
    rooms = {name: room(name, letters) for name, letters in cards.items()}
    job = Job("job", roles, share_gpus=share_gpus)
    return [(s.host, *s.gpus) for s in place(job, hosts or [Host(name) for name in rooms], rooms)]


@st.composite
def clusters(draw):
    hosts, rooms = [], {}
    for name in "abcd"[: draw(st.integers(1, 4))]:
        rooms[name] = room(name, draw(st.text("fffb", min_size=1, max_size=6)))
        names = [draw(st.sampled_from([str(c.index), c.uuid])) for c in rooms[name].cards]
        gpus = draw(st.none() | st.lists(st.sampled_from(names), unique=True))
        hosts.append(Host(name, gpus=gpus, slots=draw(st.none() | st.integers(1, 6))))
    return hosts, rooms


@st.composite
def jobs(draw):
    counts = st.integers(1, 3) | st.just(PER_HOST)
    names = ["ps", "worker", "actor"][: draw(st.integers(1, 3))]
    return Job("job", [Role(n, "true", count=draw(counts), gpus=draw(NEEDS)) for n in names])


def usable(host, rooms):
    return [
        card
        for card in rooms[host.name].cards
        if not card.busy and (host.gpus is None or {card.uuid, str(card.index)} & {*host.gpus})
    ]


def check_limits(job, hosts, rooms, slots):
    load = Counter()
    for slot in slots:
        need = job.role(slot.role).gpus
        assert len(set(slot.uuids)) == (max(1, int(need)) if need else 0)
        assert [rooms[slot.host].cards[index].uuid for index in slot.gpus] == slot.uuids
        load.update(dict.fromkeys(slot.uuids, min(need, 1)))
    assert load.keys() <= {card.uuid for host in hosts for card in usable(host, rooms)}
    assert max(load.values(), default=0) < 1.001
    for host in hosts:
        ports = [slot.port for slot in slots if slot.host == host.name]
        assert len(ports) == len(set(ports) & set(PORTS)) <= (host.slots or len(ports))


@settings(max_examples=100)
@given(clusters(), jobs())
def test_a_placement_is_whole_and_keeps_every_limit(cluster, job):
    try:
        slots = place(job, *cluster)
    except Unavailable:
        assume(False)
    check_limits(job, *cluster, slots)
    for role in job.roles:
        own = [slot for slot in slots if slot.role == role.name]
        count = len(cluster[0]) if role.count == PER_HOST else role.count
        assert [slot.index for slot in own] == list(range(count))
        assert [slot.host for slot in own] == sorted(slot.host for slot in own)


@settings(max_examples=100)
@given(clusters(), st.integers(1, 12), NEEDS)
def test_a_role_is_placed_if_and_only_if_it_fits_and_evenly(cluster, count, need):
    hosts, rooms = cluster
    capacity = {}
    for host in hosts:
        cards = len(usable(host, rooms))
        fit = count if not need else cards // need if need >= 1 else cards * int(1.001 / need)
        capacity[host.name] = min(fit, host.slots or count)
    job = Job("job", [worker(count=count, gpus=need)])
    if sum(capacity.values()) < count:
        with pytest.raises(Unavailable, match="no room"):
            place(job, hosts, rooms)
        return
    shares = Counter(slot.host for slot in place(job, hosts, rooms))
    for name, most in capacity.items():
        assert shares[name] == most or shares[name] >= max(shares.values()) - 1


@given(clusters(), jobs(), st.lists(st.none() | st.integers(0, 9), min_size=10, max_size=25))
def test_trials_that_come_and_go_never_overfill_a_card_or_host(cluster, job, events):
    running = []
    for ending in events:
        if ending is not None and running:
            del running[ending % len(running)]
        others = [slot for trial in running for slot in trial]
        try:
            running.append(place_trial(job, *cluster, others))
        except Unavailable:
            continue
        check_limits(job, *cluster, others + running[-1])


def test_processes_go_in_blocks_and_in_host_order():
    assert seats([worker(count=4)], a="fff", b="bff") == [("a", 0), ("a", 1), ("b", 1), ("b", 2)]


def test_fractions_fill_one_card_before_the_next():
    assert seats([worker(count=5, gpus=0.25)], a="ff") == [("a", 0)] * 4 + [("a", 1)]


def test_named_cards_may_repeat_within_and_between_roles():
    roles = [Role("ps", "true", cards=["a:1"]), worker(count=3, cards=["1", "1", "b:0"])]
    assert seats(roles, a="ff", b="f") == [("a", 1), ("a", 1), ("a", 1), ("b", 0)]


def test_a_role_for_each_host_is_not_crowded_out_by_one_that_can_go_anywhere():
    roles = [worker(count=2), Role("actor", "true", count=PER_HOST)]
    assert seats(roles, a="f", b="fff") == [("b", 1), ("b", 2), ("a", 0), ("b", 0)]


def test_sharing_takes_free_cards_first():
    assert seats([worker(count=2)], share_gpus=True, a="bfb") == [("a", 1), ("a", 0)]


@pytest.mark.parametrize(
    ("cards", "listed", "complaint"),
    [("fb", None, "a:1  ann"), ("ff", ["0", "7"], "a:7  no such card"), ("", ["0"], "no such")],
)
def test_per_gpu_never_settles_for_a_smaller_world(cards, listed, complaint):
    for role in (worker(count=PER_GPU), worker(fills_gpus=True)):
        with pytest.raises(Unavailable, match=complaint):
            seats([role], [Host("a", gpus=listed)], a=cards)


def test_hosts_that_are_one_machine_share_its_cards_and_ports():
    rooms = dict.fromkeys("ab", room("machine", "ff"))
    for count in (2, PER_GPU):
        slots = place(Job("job", [worker(count=count)]), [Host("a"), Host("b")], rooms)
        assert [(slot.gpus, slot.port) for slot in slots] == [([0], 12222), ([1], 12223)]


def test_the_default_is_no_gpu_only_where_a_role_has_none_to_use():
    assert seats([worker()], a="") == [("a",)]
    assert seats([worker()], [Host("a", gpus=[])], a="f") == [("a",)]
    assert seats([worker(hosts=["a"])], a="", b="f") == [("a",)]
    assert seats([worker()], a="", b="f") == [("b", 0)]


def test_a_sweep_waits_for_its_gpu_host_rather_than_run_without():
    rooms = {"cpu": room("cpu"), "away": room("away", "f")}
    with pytest.raises(Unavailable):
        place_trial(Job("job", [worker()]), [Host("cpu")], rooms, [])


def test_a_trial_waits_for_one_host_rather_than_straddle_two():
    hosts, rooms = [Host("a"), Host("b")], {name: room(name, "fff") for name in "ab"}
    job = Job("job", [worker(count=2)])
    first = place_trial(job, hosts, rooms, [])
    second = place_trial(job, hosts, rooms, first)
    assert [slot.host for slot in first + second] == ["a", "a", "b", "b"]
    with pytest.raises(Unavailable):
        place_trial(job, hosts, rooms, first + second)
    wide = replace(job, roles=[worker(count=4)])
    assert [slot.host for slot in place_trial(wide, hosts, rooms, [])] == ["a", "a", "b", "b"]


def test_named_cards_on_one_node_go_to_a_host_where_they_are_free():
    roles = [worker(count=2, nodes=1, cards=["0", "1"])]
    assert seats(roles, a="bfff", b="f", c="ff") == [("c", 0), ("c", 1)]
    with pytest.raises(Unavailable, match="card 0 of a is not free"):
        seats(roles, a="bf", b="fb")
