"""`deploy --after RUN` waits on the hosts for that run's success, and gives {after}."""

import pytest

from tests.support.jobs import AWAIT_GO, job_with_roles, states

TRAIN = f"{AWAIT_GO}; echo weights-{{index}} > model-{{index}}; echo curve > {{logdir}}/curve"
EVALUATE = "cat {after}/workdir/model-* {after}/logdir/curve"


def deploy(desk, name, command, *flags, count=1, **keys):
    desk.inventory(job_with_roles({"worker": {"count": count}}, command, name=name, **keys))
    return desk.json("deploy", *flags)


@pytest.mark.slow
def test_it_starts_after_the_success_with_the_files_of_every_host(desk, backend, shared, await_end):
    train = deploy(desk, "train", TRAIN, count=2)
    elsewhere = ["--hosts", "gpu2"] if backend == "ssh" else []
    command = f"{EVALUATE}; until [ -e ~/shared/end ]; do sleep 0.1; done"
    assert deploy(desk, "eval", command, "--after", "train", *elsewhere)["state"] == "pending"
    (shared / "go").touch()
    desk.orch("wait", "train", timeout=120)
    refusal = desk.orch("clean", "--run", train["run"], "--yes", check=None)
    assert "names it" in refusal.stdout + refusal.stderr
    (shared / "end").touch()
    await_end()
    assert desk.json("wait", "eval")["state"] == "succeeded"
    assert desk.orch("logs", "w-0", "--run", "eval").stdout == "weights-0\nweights-1\ncurve\n"


@pytest.mark.slow
def test_it_fails_with_the_earlier_run_and_goes_on_after_both_are_resumed(desk, shared, await_end):
    deploy(desk, "train", f"{TRAIN}; test -e ~/shared/mended")
    deploy(desk, "eval", EVALUATE, "--after", "train")
    (shared / "go").touch()
    await_end()
    assert desk.json("wait", "eval", check=1)["state"] == "failed"
    assert "which did not succeed" in " ".join(
        desk.orch("status", "eval", check=None).stdout.split()
    )
    assert "without success" in desk.orch("deploy", "--after", "train", check=1).stderr

    (shared / "mended").touch()
    desk.orch("resume", "train")
    desk.orch("resume", "eval")
    assert states(desk.json("wait", "eval", timeout=120)) == {"w-0": "succeeded"}
    assert "weights-0\ncurve\n" in desk.orch("logs", "w-0", "--run", "eval").stdout


@pytest.mark.slow
def test_a_finished_sweep_gives_a_folder_for_each_trial(desk):
    deploy(desk, "train", "echo {k} > model; echo {k} > {logdir}/curve", matrix={"k": ["a", "b"]})
    desk.orch("wait", timeout=120)
    deploy(desk, "eval", "cat {after}/workdir/*/model {after}/logdir/t1-k=b/curve", "--after=train")
    desk.orch("wait", timeout=120)
    assert desk.orch("logs", "w-0").stdout == "a\nb\nb\n"
