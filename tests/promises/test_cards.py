"""Deploys on hosts with simulated cards."""

import json
import subprocess

import pytest

from tests.support.jobs import job, log_of
from tests.support.machines import MACHINES, REMOTE_DESKTOP, card
from tests.support.wait import until

# Notes its cards in the host's home, then waits for a file there.
HOLD = (
    'echo "$CUDA_VISIBLE_DEVICES" > ~/cards-{name}-{trial}{process}; '
    "until [ -e ~/end-{name}{trial} ]; do sleep 0.1; done"
)


def write_job(desk, hosts=None, worker=None, **keys):
    job = {"command": HOLD, "vars": {"name": "a"}, "tensorboard": False, "mode": "nohup"}
    desk.inventory({**job, "roles": {"worker": worker or {}}, **keys}, hosts)


def named(name):
    return "--name", name, "--set", f"name={name}"


def seats(status):
    return [(each["host"], *each["gpus"]) for each in status["processes"]]


def cards_seen(host, label):
    path = host.home / f"cards-{label}"
    return until(lambda: path.exists() and path.read_text()).strip()


def test_only_free_cards_are_given_out_and_a_shortage_names_every_holder(desk):
    gpu1, gpu2 = desk.hosts.values()
    gpu1.gpus.install(4)
    gpu2.gpus.install(4)
    stranger = gpu1.start("sleep 600")
    gpu1.gpus.busy(0, stranger)
    gpu1.gpus.busy(2)
    gpu2.write(".bashrc", "export CUDA_VISIBLE_DEVICES=0\n")
    write_job(desk, {"gpu2": {"gpus": [2, gpu2.gpus.uuids[3]]}})

    first = desk.json("deploy", *named("a"), "--workers", "3")
    assert seats(first) == [("gpu1", 1), ("gpu1", 3), ("gpu2", 2)]
    assert (cards_seen(gpu1, "a-w-1"), cards_seen(gpu2, "a-w-2")) == ("3", "2")

    refusal = desk.orch("deploy", *named("b"), "--workers", "2", check=1).stderr
    user = gpu1.run("id -un").stdout.strip()
    for line in (
        f"gpu1:0  sleep (pid {stranger}, {user}), 40000 MiB",
        f"gpu1:1  reserved by a run of {user}",
        "gpu1:2  a process that we cannot see",
        "gpu2:3  free",
        "--queue",
    ):
        assert line in refusal
    assert "gpu2:0" not in refusal

    shared = desk.json("deploy", *named("b"), "--hosts", "gpu2", "--workers", "2", "--share-gpus")
    assert seats(shared) == [("gpu2", 3), ("gpu2", 2)]


def test_fractions_named_cards_per_gpu_and_slots(desk):
    for host in desk.hosts.values():
        host.gpus.install(4)

    def planned(*flags, hosts=None, **worker):
        write_job(desk, hosts, worker)
        return seats(desk.json("deploy", "--dry-run", *flags))

    assert planned("--gpus", "0.5", "--workers", "3", "--hosts", "gpu2") == [
        *[("gpu2", 0)] * 2,
        ("gpu2", 1),
    ]
    assert planned(cards=[3, 3, "gpu2:1"]) == [("gpu1", 3), ("gpu1", 3), ("gpu2", 1)]
    assert planned(count="per-gpu", gpus=2, hosts={"gpu1": {"gpus": [1, 2]}}) == [
        ("gpu1", 1, 2),
        ("gpu2", 0, 1),
        ("gpu2", 2, 3),
    ]
    assert planned(count=4, hosts={"gpu1": {"slots": 1}}) == [
        ("gpu1", 0),
        *[("gpu2", card) for card in range(3)],
    ]


def test_unknown_is_not_free_and_never_means_the_cpu(desk):
    gpu1, gpu2 = desk.hosts.values()
    gpu1.gpus.answer("Failed to initialize NVML: Driver/library version mismatch\n", 18)
    gpu2.gpus.install_cards(MACHINES["DGX Station with MIG"])
    write_job(desk)
    refusal = desk.orch("deploy", check=1).stderr
    assert "gpu1  nvidia-smi failed: Failed to initialize NVML: Driver/library" in refusal
    assert "gpu2:0  split by MIG" in refusal and "--gpus 0" in refusal

    assert seats(desk.json("deploy", "--gpus", "0")) == [("gpu1",)]
    assert cards_seen(gpu1, "a-w-0") == ""


def test_under_srun_only_the_cards_that_slurm_gave_are_used(local_desk):
    desk = local_desk
    desk.gpus.install(2)
    write_job(desk, {"gpu1": {"gpus": [0, 1]}})
    srun = {"env": {"CUDA_VISIBLE_DEVICES": "1"}}
    refusal = desk.orch("deploy", "--hosts", "gpu1", "--cards", "0", check=1, **srun).stderr
    assert "gpu1:0  outside your CUDA_VISIBLE_DEVICES=1" in refusal and "--queue" not in refusal
    (host,) = desk.json("hosts", "--hosts", "gpu1", **srun)["hosts"]
    assert [each["allowed"] for each in host["gpus"]] == [False, True]

    write_job(desk, matrix={"seed": [1, 2]}, env={"SEED": "{seed}"})
    desk.hosts["gpu1"].write("end-at0", "")
    desk.orch("deploy", "--hosts", "gpu1", **srun)
    assert [cards_seen(desk.hosts["gpu1"], f"a-t{n}w-0") for n in (0, 1)] == ["1", "1"]


def test_an_rc_file_confines_a_job_that_names_no_card(local_desk):
    desk = local_desk
    desk.gpus.install(3)
    desk.hosts["gpu1"].write(".bashrc", "export CUDA_VISIBLE_DEVICES=2\n")
    write_job(desk)
    planned = ("deploy", "--dry-run", "--hosts", "gpu1")
    assert seats(desk.json(*planned, "--workers", "per-gpu")) == [("gpu1", 2)]
    assert seats(desk.json(*planned, "--cards", "0")) == [("gpu1", 0)]


def test_cards_that_we_do_not_manage_stay_visible(local_desk):
    desk = local_desk
    roles = {
        "worker": {"setup": "export CUDA_VISIBLE_DEVICES=3"},
        "plain": {},
        "none": {"gpus": 0, "setup": "export CUDA_VISIBLE_DEVICES=3"},
    }
    write_job(desk, command='echo "sees [${{CUDA_VISIBLE_DEVICES-all}}]"', roles=roles, vars={})
    status = desk.json("deploy", "--hosts", "gpu1", "--follow", "--framework", "torch")
    seen = [log_of(desk, status, name).strip() for name in ("w-0", "plain-0", "none-0")]
    assert seen == ["sees [3]", "sees [all]", "sees []"]


@pytest.mark.slurm
def test_a_slurm_node_hides_only_nvidia_cards_from_a_job_that_got_none(cluster):
    desk = cluster(nodes=1)
    (node,) = desk.nodes
    desk.admin(f"scontrol update NodeName={node.name} Gres=gpu:0")
    command = 'echo "sees [$CUDA_VISIBLE_DEVICES]"'
    desk.inventory(job(command, workers=1, setup="export CUDA_VISIBLE_DEVICES=3"))
    assert "sees [3]" in desk.orch("deploy", "--follow").stdout
    node.gpus.install(1)
    assert "sees []" in desk.orch("deploy", "--follow").stdout


@pytest.mark.slow
def test_workstations_unified_memory_and_idle_services_are_ordinary_hosts(local_desk):
    desk = local_desk
    kinds = ("DGX Spark", "Jetson Orin", "idle MPS server", "RTX 4090 with a desktop")
    remote = card("NVIDIA RTX A4000", 180, 16376, users=[(REMOTE_DESKTOP, 164)])
    write_job(desk)
    for cards in (*map(MACHINES.get, kinds), [remote]):
        desk.gpus.install_cards(cards)
        status = desk.json("deploy", "--hosts", "gpu1", "--queue")
        assert (status["state"], seats(status)) == ("running", [("gpu1", 0)])
        desk.orch("kill")


@pytest.mark.slow
def test_cards_that_waiting_cannot_free_are_refused_at_once(local_desk):
    desk = local_desk
    write_job(desk)
    planned = ("deploy", "--dry-run", "--hosts", "gpu1")
    desk.gpus.install_cards(MACHINES["DGX Station"])
    assert [gpu for _, gpu in seats(desk.json(*planned, "--workers", "per-gpu"))] == [0, 1, 2, 4]
    assert seats(desk.json(*planned, "--cards", "3")) == [("gpu1", 3)]
    assert "gpu1:3  a card for the screen" in desk.orch(*planned, "--gpus", "5", check=1).stderr

    desk.gpus.install_cards(MACHINES["compute modes"])
    assert seats(desk.json(*planned)) == [("gpu1", 1)]
    refusal = desk.orch(*planned, "--gpus", "0.25", "--queue", check=1).stderr
    assert "gpu1:0  in compute mode Prohibited" in refusal
    assert "gpu1:1  in compute mode Exclusive_Process" in refusal and "--gpus 1" in refusal
    assert "name it once" in desk.orch(*planned, "--cards", "1,1", check=1).stderr

    desk.gpus.install_cards(MACHINES["DGX Station with MIG"])
    for flags in ([], ["--queue"]):
        refusal = desk.orch(*planned, *flags, check=1).stderr
        assert "split by MIG" in refusal and "--queue" not in refusal


@pytest.mark.slow
def test_a_slow_driver_is_waited_for_and_holds_up_nothing_else(desk):
    gpu2 = desk.hosts["gpu2"]
    for host in desk.hosts.values():
        host.gpus.install(1)
    gpu2.gpus.slow_down(10)
    write_job(desk)
    deployed = desk.orch("deploy", "--workers", "2", timeout=150)
    assert "gpu2: nvidia-smi took" in deployed.stderr and "persistence mode" in deployed.stderr
    assert cards_seen(gpu2, "a-w-1") == "0"

    gpu2.gpus.hang()
    status = desk.status()
    assert (status["state"], status["notes"], status["unreachable"]) == ("running", [], {})
    desk.orch("kill")


def test_replace_takes_over_the_cards_of_its_predecessor(desk):
    gpu1 = desk.hosts["gpu1"]
    gpu1.gpus.install(1)
    write_job(desk)
    old = desk.json("deploy", *named("a"))
    gpu1.gpus.busy(0, gpu1.start("sleep 600"))
    assert "sleep (pid" in desk.orch("deploy", *named("a"), "--replace", check=1).stderr
    gpu1.gpus.busy(0, old["processes"][0]["pid"])

    assert "no room" in desk.orch("deploy", *named("a"), "--replace", "--gpus", "2", check=1).stderr
    assert desk.status()["state"] == "running"

    deploy = desk.spawn("deploy", *named("a"), "--replace")
    until(lambda: old["processes"][0]["pid"] not in [each.pid for each in gpu1.processes()])
    with pytest.raises(subprocess.TimeoutExpired):  # the driver is slow to let go
        deploy.wait(6)
    gpu1.gpus.free(0)
    assert deploy.wait(60) == 0, deploy.stderr.read()
    new = desk.status()
    assert (new["state"], seats(new)) == ("running", [("gpu1", 0)]) and new["run"] != old["run"]


def test_a_queued_run_starts_with_no_desk_once_all_its_cards_are_free(desk):
    gpu1, gpu2 = desk.hosts.values()
    gpu1.gpus.install(1)
    gpu2.gpus.install(1)
    gpu2.gpus.busy(0)
    write_job(desk)
    queued = desk.json("deploy", *named("b"), "--workers", "2", "--queue")
    assert queued["state"] == "pending"
    assert "gpu2:0  a process that we cannot see" in queued["waiting_for"]
    assert "no room" in desk.orch("deploy", "--workers", "3", "--queue", check=1).stderr

    # It holds nothing while it waits.
    assert seats(desk.json("deploy", *named("a"))) == [("gpu1", 0)]
    for host in (gpu1, gpu2):
        host.sshd.stop()
    gpu2.gpus.free(0)
    gpu1.write("end-a", "")
    try:
        assert (cards_seen(gpu1, "b-w-0"), cards_seen(gpu2, "b-w-1")) == ("0", "0")
    finally:
        for host in (gpu1, gpu2):
            host.start_sshd()


def test_a_sweep_moves_to_the_cards_that_are_free_as_each_trial_starts(desk):
    gpu1 = desk.hosts["gpu1"]
    gpu1.gpus.install(3)
    gpu1.gpus.busy(2)
    write_job(desk, matrix={"seed": "0..3"}, env={"SEED": "{seed}"})
    desk.orch("deploy", "--hosts", "gpu1")
    assert [cards_seen(gpu1, f"a-t{n}w-0") for n in (0, 1)] == ["0", "1"]

    gpu1.write("end-at1", "")
    assert cards_seen(gpu1, "a-t2w-0") == "1"

    gpu1.gpus.busy(0)  # somebody who does not reserve has come onto the card of t0
    gpu1.write("end-at0", "")
    until(lambda: desk.process("t0/w-0")["state"] == "succeeded")
    gpu1.gpus.free(2)
    assert cards_seen(gpu1, "a-t3w-0") == "2"


def test_a_resume_places_again_when_its_card_is_taken_meanwhile(local_desk):
    desk = local_desk
    desk.gpus.install(2)
    write_job(desk, worker={"count": 1})
    run = desk.json("deploy", "--hosts", "gpu1", *named("a"))["run"]
    desk.orch("kill")
    with desk.gpus.held_up(lambda: desk.spawn("resume", run, "--json")) as resuming:
        assert seats(desk.json("deploy", "--hosts", "gpu1", *named("b"))) == [("gpu1", 0)]
    out, err = resuming.communicate(timeout=60)
    assert resuming.returncode == 0, err
    assert seats(json.loads(out)) == [("gpu1", 1)]


def test_a_resume_that_another_overtakes_starts_nothing(local_desk):
    desk = local_desk
    desk.gpus.install(1)
    write_job(desk, worker={"count": 1}, command="echo attempt $ORCH_RESTARTS")
    desk.orch("deploy", "--hosts", "gpu1", "--follow")
    with desk.gpus.held_up(lambda: desk.spawn("resume")) as slower:
        desk.orch("resume", "--follow")
    assert "has just resumed" in slower.communicate(timeout=60)[1]
    assert desk.orch("logs", "w-0").stdout.splitlines()[::2] == ["attempt 0", "attempt 1"]
