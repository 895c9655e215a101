"""Runs that share simulated cards: by memory, in turn, or without holding them."""

import time

import pytest

from tests.promises.test_cards import cards_seen, named, seats, write_job
from tests.support.jobs import await_state, job_with_roles
from tests.support.machines import A100, card
from tests.support.wait import until

ON_GPU1 = ("--hosts", "gpu1")


def test_memory_that_is_promised_counts_once_whether_it_is_touched_or_not(local_desk):
    desk = local_desk
    desk.gpus.install_cards([card("Tesla T4", 4, 15360), A100])
    write_job(desk)

    def refusal(*flags):
        return desk.orch("deploy", *ON_GPU1, "--gpu-model", "a100", *flags, check=1).stderr

    first = desk.json("deploy", *ON_GPU1, *named("a"), "--gpu-memory", "50GiB")
    assert seats(first) == [("gpu1", 1)]
    assert "gpu1:1  51200 MiB reserved by a run of" in refusal()
    assert "30716 MiB to spare" in refusal("--gpu-memory", "40G")
    desk.gpus.busy(1, first["processes"][0]["pid"], 45000)
    assert "30720 MiB to spare" in refusal("--gpu-memory", "40G")
    assert seats(desk.json("deploy", *ON_GPU1, *named("b"), "--gpu-memory", "30G")) == [("gpu1", 1)]


@pytest.mark.slow
def test_trials_share_a_card_by_memory_but_not_one_that_a_run_holds_whole(local_desk):
    desk = local_desk
    host = desk.hosts["gpu1"]
    desk.gpus.install(2)
    write_job(desk)
    desk.orch("deploy", *ON_GPU1, *named("whole"))
    write_job(desk, worker={"gpu_memory": "25G"}, matrix={"seed": "0..3"}, env={"SEED": "{seed}"})
    desk.orch("deploy", *ON_GPU1, *named("a"), "--share-gpus")
    assert [cards_seen(host, f"a-t{n}w-0") for n in range(3)] == ["1"] * 3
    assert desk.process("t3/w-0", "a")["state"] == "pending"

    desk.gpus.busy(1, desk.process("t1/w-0", "a")["pid"], 23000)
    host.write("end-at0", "")
    assert cards_seen(host, "a-t3w-0") == "1"


@pytest.mark.slow
def test_deploys_at_the_same_instant_do_not_promise_a_card_twice(local_desk):
    desk = local_desk
    desk.gpus.install(1)
    write_job(desk, worker={"gpu_memory": "30G"})
    deploys = [desk.spawn("deploy", *ON_GPU1, *named(name)) for name in "abcd"]
    assert sorted(deploy.wait(120) for deploy in deploys) == [0, 0, 1, 1]


@pytest.mark.slow
def test_replace_takes_over_only_the_memory_of_its_predecessor(local_desk):
    desk = local_desk
    desk.gpus.install(1)
    write_job(desk, worker={"gpu_memory": "40G"})
    old, _ = (desk.json("deploy", *ON_GPU1, *named(name)) for name in "ab")
    replace = ("deploy", *ON_GPU1, *named("a"), "--replace")
    desk.orch(*replace, "--gpu-memory", "60G", check=1)
    assert desk.status(old["run"])["state"] == "running"
    assert seats(desk.json(*replace)) == [("gpu1", 0)]


@pytest.mark.slow
def test_queued_runs_start_in_order_and_a_small_one_does_not_overtake(desk):
    gpu1, gpu2 = desk.hosts.values()
    gpu1.gpus.install_cards([A100, card("Tesla T4", 4, 15360)])
    gpu2.gpus.install(1)
    gpu2.gpus.busy(0)
    write_job(desk, worker={"gpu_model": "A100", "count": 1})
    large = desk.json("deploy", *named("large"), "--workers", "2", "--queue")
    small = [desk.json("deploy", *named(name), "--queue") for name in "bcd"]
    assert [run["place_in_line"] for run in (large, *small)] == [1, 2, 3, 4]
    assert "gpu1:0  kept for an earlier queued run" in small[0]["waiting_for"]
    other = desk.json("deploy", *named("t4"), "--gpu-model", "T4", "--queue")
    assert (other["state"], other["place_in_line"]) == ("running", None)

    desk.orch("kill", small[1]["run"])
    until(lambda: "place in line: 3" in desk.orch("status", small[2]["run"]).stdout, 60)
    gpu2.gpus.free(0)
    assert cards_seen(gpu2, "large-w-1") == "0"
    until(lambda: desk.status(small[0]["run"])["place_in_line"] == 1, 60)

    gpu2.write("end-large", "")
    gpu1.write("end-large", "")
    until(lambda: {desk.status(small[n]["run"])["state"] for n in (0, 2)} == {"running"}, 60)


@pytest.mark.slow
def test_a_run_that_waits_for_its_files_keeps_no_card_on_other_hosts(desk):
    for host in desk.hosts.values():
        host.gpus.install(1)
    write_job(desk, worker={"count": 1}, carry=False)
    kept = ("deploy", *named("a"), "--logdir", "kept")
    desk.orch(*kept, "--follow", "--", "touch", "{logdir}/{name}")
    desk.hosts["gpu1"].gpus.busy(0)
    assert desk.json(*kept, "--queue")["state"] == "pending"
    assert seats(desk.json("deploy", *named("b"), "--queue")) == [("gpu2", 0)]


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_twenty_waiting_runs_cost_the_calls_of_one_and_start_in_order(local_desk):
    desk = local_desk
    desk.gpus.install(1)
    desk.gpus.busy(0)
    write_job(desk, command="echo {name} >> ~/order")
    names = [f"r{number}" for number in range(20)]
    for name in names:
        desk.orch("deploy", *ON_GPU1, *named(name), "--queue")
    calls = desk.gpus.count_calls()
    began = time.monotonic()
    until(lambda: calls() >= 6, 60)
    # One run makes two calls in three seconds. A loaded machine only lowers the rate.
    assert calls() <= 2 * ((time.monotonic() - began) / 3 + 2)

    desk.gpus.free(0)
    order = desk.home / "order"
    until(lambda: order.exists() and len(order.read_text().split()) == len(names), 150)
    assert order.read_text().split() == names


def test_status_flags_a_process_on_a_card_that_its_run_does_not_hold(local_desk):
    desk = local_desk
    desk.gpus.install(3)
    write_job(desk, command="setsid sleep 600 & echo $! > ~/cards-{process}; wait")
    desk.orch("deploy", *ON_GPU1, "--workers", "2")
    child = int(cards_seen(desk.hosts["gpu1"], "w-1"))
    desk.gpus.busy(0, child)  # The run holds this card, though for another process.
    desk.gpus.busy(2, child)
    status = until(lambda: (found := desk.status())["notes"] and found, 60)
    assert [process["stray_gpus"] for process in status["processes"]] == [[], [2]]
    assert status["notes"][0].startswith("w-1 computes on gpu1:2, which this run does not hold")


@pytest.mark.slurm
def test_under_slurm_a_stray_process_is_flagged_and_the_keys_are_refused(cluster):
    desk = cluster(nodes=1)
    (node,) = desk.nodes
    desk.inventory(job_with_roles({"worker": {"gpus": 1}}))
    refusal = desk.orch("deploy", "--gpu-model", "A100", "--gpu-memory", "20G", check=2).stderr
    assert "`gpu_model` of worker" in refusal and "`gpu_memory` of worker" in refusal

    desk.orch("deploy")
    await_state(desk, "running", "w-0")
    process = desk.process("w-0")
    other = 1 - process["gpus"][0]
    node.gpus.install(2)
    for index in (0, 1):
        node.gpus.busy(index, process["pid"])
    assert until(lambda: desk.process("w-0")["stray_gpus"], 60) == [other]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("deploy --gpu-memory 20", "Give a unit"),
        ("deploy --gpu-memory 20G --gpus 0.5", "Each shares a card"),
        ("deploy --gpu-model A100 --gpus 0", "uses no GPU"),
        ("export --gpu-model A100", "name the cards with --cards"),
        ("export --gpu-memory 20G", "name the cards with --cards"),
    ],
)
def test_what_cannot_be_honoured_is_refused(local_desk, words, message):
    write_job(local_desk)
    assert message in local_desk.orch(*words.split(), check=2).stderr
