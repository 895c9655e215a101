"""A run or a sweep goes on from where it ended."""

from collections import Counter

from tests.support.jobs import AWAIT_GO, events_of, job_with_roles, trial_states
from tests.support.wait import until


def test_resume_starts_an_ended_run_again_with_its_own_code_and_logdir(desk, backend):
    seen = '"$ORCH_LOGDIR/seen$ORCH_INDEX"'
    desk.write("w.sh", f'echo "old $*" >> {seen}; cat {seen}; test -n "$1"')
    desk.inventory(job_with_roles({"worker": {"count": 2, "command": "bash w.sh"}}))
    desk.orch("deploy", check=None)
    first = desk.json("wait", check=1, timeout=120)
    desk.write("w.sh", "echo new")
    desk.orch("resume", "--args", "'a b'")
    second = desk.json("wait", timeout=120)
    assert second["run"] == first["run"]
    kinds = [kind for kind, _ in events_of(desk, second, "")]
    assert kinds.index("run_committed") < kinds.index("run_resumed")
    assert desk.orch("logs", "w-1", "--grep", "^old").stdout == "old \nold \nold a b\n"
    if backend == "ssh":  # Each goes back to its files, which Slurm's nodes all share.
        assert [process["host"] for process in second["processes"]] == ["gpu1", "gpu2"]


def test_after_a_kill_only_unfinished_trials_run_and_failed_ones_wait_to_be_asked_for(
    desk, backend, shared
):
    def began():
        path = shared / "began"
        return Counter(path.read_text().split() if path.exists() else [])

    steps = f"0) ;; 1) test -e ~/shared/go ;; *) {AWAIT_GO} ;;"
    command = f"echo {{n}} >> ~/shared/began; case {{n}} in {steps} esac"
    roles = {"worker": {"count": 1, "command": command}}
    desk.inventory(job_with_roles(roles, matrix={"n": "0..5"}, parallel=2))
    desk.orch("deploy")
    until(lambda: began().total() == 4, 120)
    assert "still going" in desk.orch("resume", check=1).stderr
    desk.orch("kill", "t5")
    if backend == "slurm":
        assert sorted(desk.queue("%K")) == ["2", "3", "4"]
    desk.orch("kill")
    # Under Slurm the trial that had not begun had a job too, which the kill cancelled.
    unbegun = "killed" if backend == "slurm" else "pending"
    expected = ["succeeded", "failed", "killed", "killed", unbegun, "killed"]
    assert trial_states(desk.status()) == expected

    (shared / "go").touch()
    assert "error" not in desk.orch("resume", check=None).stderr  # It exits 1 if all has ended.
    expected = ["succeeded", "failed", "succeeded", "succeeded", "succeeded", "killed"]
    assert trial_states(desk.json("wait", check=1, timeout=120)) == expected
    assert began() == {"0": 1, "1": 1, "2": 2, "3": 2, "4": 1}

    assert "--failed" in desk.orch("resume", check=1).stderr
    desk.orch("resume", "--failed")
    status = desk.json("wait", timeout=120)
    assert trial_states(status) == ["succeeded"] * 6
    assert began() == {"0": 1, "1": 2, "2": 2, "3": 2, "4": 1, "5": 1}
    events = events_of(desk, status, "t1")
    assert [kind for kind, _ in events] == ["trial_placed", "trial_finished"] * 2
    assert [cause for _, cause in events[1::2]] == ["failed", "succeeded"]
