import pytest

from tests.slurm.jobs import PATIENT, job
from tests.support.wait import until

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]


def trials(desk):
    return [trial["state"] for trial in desk.status()["trials"]]


def test_parallel_holds_across_the_arrays_of_a_split_sweep(cluster):
    desk = cluster(config=["MaxArraySize=3"])
    command = "echo +1 >> ~/load; echo {n} >> ~/seen; sleep 4; echo -1 >> ~/load"
    desk.inventory(job(command=command, matrix={"n": "0..6"}, parallel=2))

    desk.orch("deploy")
    desk.await_empty_queue()

    steps = [int(word) for word in (desk.login.home / "load").read_text().split()]
    assert max(sum(steps[:end]) for end in range(len(steps))) == 2
    assert sorted((desk.login.home / "seen").read_text().split()) == list("0123456")
    assert trials(desk) == ["succeeded"] * 7


def test_a_trial_with_several_roles_is_one_allocation(cluster):
    desk = cluster()
    worker = {
        "command": "echo $SLURM_JOB_ID {ps_hosts} $CUDA_VISIBLE_DEVICES; exit {code}",
        **{"count": 2, "gpus": 1, "after": "ps"},
    }
    ps = {"command": "echo $SLURM_JOB_ID; python3 -m http.server {port}", "ready": "port"}
    desk.inventory(job({"ps": ps, "worker": worker}, matrix={"code": [0, 4]}))

    desk.orch("deploy")
    desk.await_empty_queue()

    assert trials(desk) == ["succeeded", "failed"]
    for trial in ("t0", "t1"):
        ps = desk.process(f"{trial}/ps-0")
        number = desk.orch("logs", f"{trial}/ps-0").stdout.split()[0]
        assert ps["state"] == "stopped"
        for index in (0, 1):
            said = desk.orch("logs", f"{trial}/w-{index}").stdout.split()
            assert said == [number, f"{ps['address']}:{ps['port']}", str(index)]


def test_resume_goes_on_with_the_unfinished_trials(cluster):
    desk = cluster()
    command = f"echo {{n}} >> ~/seen; case {{n}} in 0) ;; 1) test -e ~/go ;; *) {PATIENT} ;; esac"
    desk.inventory(job(command=command, matrix={"n": "0..5"}, parallel=2))
    desk.orch("deploy")
    until(lambda: trials(desk)[:4] == ["succeeded", "failed", "running", "running"], 120)
    until(lambda: len((desk.login.home / "seen").read_text().split()) == 4)
    assert "still going" in desk.orch("resume", check=1).stderr
    desk.orch("kill", "t5")
    assert sorted(desk.queue("%K")) == ["2", "3", "4"]
    desk.orch("kill")
    assert desk.queue() == []
    desk.login.write("go", "")

    assert "error" not in desk.orch("resume", check=None).stderr  # 1 if it has already ended
    desk.orch("wait", check=1, timeout=120)

    assert trials(desk) == ["succeeded", "failed", "succeeded", "succeeded", "succeeded", "killed"]
    assert sorted((desk.login.home / "seen").read_text().split()) == list("0122334")
    assert "--failed" in desk.orch("resume", check=1).stderr
    desk.orch("resume", "--failed")
    desk.orch("wait", timeout=120)
    assert sorted((desk.login.home / "seen").read_text().split()) == list("011223345")
