"""What an export knows without the hosts, and what it refuses to guess."""

import pytest

from orchestrator.core.errors import BadInput

APART = {"a": {"address": "192.0.2.1"}, "b": {"address": "192.0.2.2"}}
TWO = {"roles": {"worker": {"count": 2}}}


def worker(**keys):
    return {"roles": {"worker": keys}}


@pytest.mark.parametrize(
    ("job", "hosts", "words"),
    [
        ({"command": "echo {n}", "matrix": {"n": [1, 2]}}, None, "no queue"),
        ({}, {"login": {"slurm": {}}}, "Slurm login node"),
        (worker(gpus=1), None, "only here can tell"),
        (worker(count="per-gpu"), None, "only here can tell"),
        ({"command": "echo {gpus}"}, None, "only here can tell"),
        (TWO, {**APART, "a": {**APART["a"], "gpus": [0]}}, "only b can tell"),
        ({"framework": "torch"}, None, "only here can count"),
        (worker(cards=["GPU-0b1c2d3e-0000-0000-0000-000000000000"]), None, "which card"),
        (worker(count=2), {"here": {"local": True, "gpus": [0]}}, "no room for 2"),
        (TWO, {**APART, "b": {"local": True}}, "reach b is known only there"),
        ({"command": "cat <<'END'\n{logdir}\nEND"}, None, "{logdir} cannot stay text"),
        ({"logdir": "~/../shared"}, None, "absolute path"),
        ({"roles": {"ps": {}, "worker": {"count": 2, "after": "ps"}}}, APART, "b cannot see"),
    ],
)
def test_refusal(exported, tmp_path, job, hosts, words):
    with pytest.raises(BadInput) as refusal:
        exported(job, hosts)
    assert words in f"{refusal.value.message} {refusal.value.hint}"
    assert not (tmp_path / "export").exists()


def test_an_interface_and_a_shared_ssh_address_need_an_address(desk):
    for hosts in ({"gpu2": {"interface": "ib0"}}, {"gpu2": {"ssh": "127.0.0.2:2200"}}):
        desk.inventory({"command": "true", **TWO}, hosts)
        assert "Set `address`" in desk.orch("export", check=2).stderr


def test_listed_cards_are_dealt_out(exported):
    files = exported(worker(count=2), {"here": {"local": True, "gpus": [4, 6]}})
    assert "CUDA_VISIBLE_DEVICES=6\n" in files["w-1.sh"]


def test_unknown_cards_are_not_hidden_from_a_role_that_would_get_one(exported):
    files = exported({"roles": {"ps": {}, "worker": {}}})
    assert "CUDA_VISIBLE_DEVICES=''" in files["ps-0.sh"]
    assert "CUDA_VISIBLE_DEVICES" not in files["w-0.sh"]
