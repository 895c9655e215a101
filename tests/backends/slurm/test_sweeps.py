import pytest

from tests.promises.test_separate_experiments import assert_kept_apart, write_project
from tests.support.jobs import PATIENT, job_with_roles, trial_states

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]


def test_parallel_holds_across_the_arrays_of_a_split_sweep(cluster):
    desk = cluster(config=["MaxArraySize=3"])
    command = "echo +1 >> ~/load; echo {n} >> ~/seen; sleep 4; echo -1 >> ~/load"
    desk.inventory(job_with_roles(command=command, matrix={"n": "0..6"}, parallel=2))

    desk.orch("deploy")
    desk.await_empty_queue()

    steps = [int(word) for word in (desk.login.home / "load").read_text().split()]
    assert max(sum(steps[:end]) for end in range(len(steps))) == 2
    assert sorted((desk.login.home / "seen").read_text().split()) == list("0123456")
    assert trial_states(desk.status()) == ["succeeded"] * 7


def test_a_trial_with_several_roles_is_one_allocation(cluster):
    desk = cluster()
    worker = {
        "command": "echo $SLURM_JOB_ID {ps_hosts} $CUDA_VISIBLE_DEVICES; exit {code}",
        **{"count": 2, "gpus": 1, "after": "ps"},
    }
    ps = {"command": "echo $SLURM_JOB_ID; python3 -m http.server {port}", "ready": "port"}
    desk.inventory(job_with_roles({"ps": ps, "worker": worker}, matrix={"code": [0, 4]}))

    desk.orch("deploy")
    desk.await_empty_queue()

    assert trial_states(desk.status()) == ["succeeded", "failed"]
    for trial in ("t0", "t1"):
        ps = desk.process(f"{trial}/ps-0")
        number = desk.orch("logs", f"{trial}/ps-0").stdout.split()[0]
        assert ps["state"] == "stopped"
        for index in (0, 1):
            said = desk.orch("logs", f"{trial}/w-{index}").stdout.split()
            assert said == [number, f"{ps['address']}:{ps['port']}", str(index)]


@pytest.mark.parametrize("is_sweep", [True, False])
def test_trials_and_independent_processes_have_their_own_files(cluster, is_sweep):
    desk = cluster()
    worker = {"gpus": 0, "restarts": 1}
    keys = {"roles": {"worker": worker}, "env": {"FAILS_ONCE": "2"}}
    if is_sweep:
        keys["matrix"] = {"lr": [1, 2]}
    else:
        worker["each"] = {"lr": [1, 2]}
    write_project(desk, **keys)

    desk.orch("deploy")
    desk.await_empty_queue()

    prefix = "t" if is_sweep else "w-"
    assert_kept_apart(desk, {"1": f"{prefix}0-lr=1", "2": f"{prefix}1-lr=2"}, retried="2")
    assert len(list(desk.login.home.rglob("weights.bin"))) == 1


def test_what_is_killed_while_it_waits_never_runs(cluster):
    desk = cluster()
    command = f"touch ~/ran-{{n}}-{{index}}; {PATIENT}"
    desk.inventory(
        job_with_roles({"worker": {"count": 2}}, command=command, matrix={"n": "0..1"}, parallel=1)
    )
    desk.orch("deploy")
    assert "Would keep t1/w-0 of" in desk.orch("kill", "t1/w-0", "-n").stdout
    assert "Kept t1/w-0 of" in desk.orch("kill", "t1/w-0").stdout
    desk.login.write("go", "")
    desk.await_empty_queue()
    ran = sorted(path.name for path in desk.login.home.glob("ran-*"))
    assert ran == ["ran-0-0", "ran-0-1", "ran-1-1"]

    desk.inventory(job_with_roles({"worker": {"count": 2, "slurm": {"begin": "now+1hour"}}}))
    desk.orch("deploy")
    assert desk.json("kill", "w-0")["runs"][0]["cancelled"] == ["w-0"]
    assert "Kept w-1 of" in desk.orch("kill").stdout
    assert desk.queue() == []
