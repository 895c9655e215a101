"""One bad host does not use up a sweep."""

from tests.support.jobs import job_with_roles, trial_states


def test_trials_leave_the_host_that_lacks_their_data_and_status_says_why(desk):
    desk.hosts["gpu1"].write("data.txt", "rows\n")
    # The good host's trials last until the bad one has had three, however slowly it takes them.
    tries = desk.hosts["gpu2"].write("tries", "")
    work = f"until [ $(wc -l < {tries}) -ge 3 ]; do sleep 0.05; done; echo {{seed}}"
    command = f"echo >> ~/tries; python3 -c 'open(\"'$HOME'/data.txt\")' || exit; {work}"
    desk.inventory(job_with_roles(command=command, matrix={"seed": list(range(8))}, parallel=3))
    desk.orch("deploy")
    status = desk.json("wait", timeout=120)
    assert (status["state"], trial_states(status)) == ("succeeded", ["succeeded"] * 8)
    assert {process["host"] for process in status["processes"]} == {"gpu1"}
    shown = " ".join(desk.orch("status").stdout.split())
    assert "gpu2 got no more trials" in shown and "FileNotFoundError" in shown
