"""Trainers and their actors, on a second network."""

import json

from tests.support.jobs import folder_of, log_of

JOB = ("--job", "examples/population/job.yaml", "--inventory", "examples/population/cluster.yaml")


def test_each_actor_reaches_its_own_trainer_over_ib0(lab):
    desk = lab(2)
    for number, host in enumerate(desk.hosts.values(), 1):
        host.root(
            "ip link add ib0 link eth0 type macvlan && "
            f"ip address add 10.214.0.{number}/24 dev ib0 && ip link set ib0 up"
        )
    desk.copy("examples/population")
    status = desk.json("deploy", *JOB, "--follow")
    trainers, actors = status["processes"][:2], status["processes"][2:]
    assert [trainer["address"] for trainer in trainers] == ["10.214.0.1", "10.214.0.2"]
    assert [actor["values"] for actor in actors] == [
        {"id": member, "enemy": enemy} for member in "01" for enemy in ("rock", "cycle", "random")
    ]
    for actor in actors:
        own = trainers[int(actor["values"]["id"])]
        assert f"at {own['address']}:{own['port']} scored" in log_of(desk, status, actor["name"])
    result = folder_of(desk.hosts["gpu2"], status) / "logdir/member-1.json"
    assert json.loads(result.read_text())["games"] == 600

    alone = desk.json("deploy", *JOB, "--count", "actor=0", "--follow")
    assert [process["name"] for process in alone["processes"]] == ["trainer-0", "trainer-1"]
    assert "learned from 200 games" in log_of(desk, alone, "trainer-1")
