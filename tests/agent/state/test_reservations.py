import json

import pytest

from tests.support.lab_host import USERS


@pytest.fixture
def race(lab):
    """Deploys as both users at the same instant, on two hosts with two cards each."""
    desk = lab(gpus=2)
    for user in USERS:
        job = {"name": user, "command": "sleep 600", "tensorboard": False, "mode": "nohup"}
        hosts = {name: {"ssh": f"{user}@{name}"} for name in desk.hosts}
        desk.write(f"{user}/hosts.yaml", json.dumps({"hosts": hosts, "job": job}))

    def run(workers):
        flags = ("--json", "--workers", workers)
        deploys = [desk.spawn("deploy", *flags, cwd=desk.project / user) for user in USERS]
        answers = [(*each.communicate(timeout=90), each.returncode) for each in deploys]
        for user in USERS:
            desk.orch("kill", "--all", cwd=desk.project / user)
        return answers

    return run


def test_both_succeed_if_both_fit_and_share_no_card_or_port(race):
    answers = race(workers=2)
    assert [code for _, _, code in answers] == [0, 0], answers
    processes = [each for out, _, _ in answers for each in json.loads(out)["processes"]]
    assert len({(each["host"], *each["gpus"]) for each in processes}) == 4
    assert len({(each["host"], each["port"]) for each in processes}) == 4


def test_if_only_one_fits_the_other_is_told_who_won(race):
    answers = dict(zip(USERS, race(workers=3), strict=True))
    winner, loser = sorted(answers, key=lambda user: answers[user][2])
    assert (answers[winner][2], answers[loser][2]) == (0, 1), answers
    assert f"reserved by a run of {winner}" in answers[loser][1]
