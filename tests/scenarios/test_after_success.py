"""A role with `after: {train: succeeded}` starts once that role has succeeded, with its outputs."""

import pytest

from tests.support.jobs import AWAIT_GO, job_with_roles, states

TRAIN = "echo weights-{index} > model-{index}; echo curve > {logdir}/curve-{index}"
AFTER_TRAIN = {"train": "succeeded"}


def test_it_gets_the_outputs_of_every_host_and_the_deploy_does_not_wait(desk, shared, await_end):
    train = {"count": 2, "command": f"{AWAIT_GO}; {TRAIN}"}
    evaluate = {"after": AFTER_TRAIN, "command": "cat model-0 model-1 {logdir}/curve-*"}
    desk.inventory(job_with_roles({"train": train, "eval": evaluate}))
    assert states(desk.json("deploy"))["eval-0"] == "pending"
    (shared / "go").touch()
    await_end()
    assert set(states(desk.json("wait")).values()) == {"succeeded"}
    assert desk.orch("logs", "eval-0").stdout == "weights-0\nweights-1\ncurve\ncurve\n"


@pytest.mark.slow
def test_it_never_starts_after_a_failure_until_the_run_is_resumed(desk, shared, await_end):
    train = {"command": f"sleep 1; test -e ~/shared/mended && {{ {TRAIN}; }}"}
    evaluate = {"after": AFTER_TRAIN, "command": "cat model-0"}
    desk.inventory(job_with_roles({"train": train, "eval": evaluate}))
    desk.orch("deploy", check=None)
    await_end()
    assert states(desk.json("wait", check=1)) == {"train-0": "failed", "eval-0": "stopped"}
    (shared / "mended").touch()
    desk.orch("resume", "--failed")
    assert set(states(desk.json("wait", timeout=120)).values()) == {"succeeded"}


@pytest.mark.slow
def test_each_trial_is_evaluated_on_the_card_that_it_was_trained_on(desk, backend):
    if backend == "ssh":
        desk.hosts["gpu1"].gpus.install(1)
    gpus = 1 if backend == "ssh" else 0
    train = {"gpus": gpus, "command": "sleep 1; test {k} != bad && echo {k} {gpus} > model"}
    evaluate = {"gpus": gpus, "after": AFTER_TRAIN, "command": "echo {k} {gpus} | cmp - model"}
    roles = {"train": train, "eval": evaluate}
    desk.inventory(job_with_roles(roles, matrix={"k": ["a", "bad", "c"]}))
    desk.orch("deploy")
    found = states(desk.json("wait", check=1, timeout=180))
    assert [found[f"t{n}/eval-0"] for n in range(3)] == ["succeeded", "stopped", "succeeded"]
