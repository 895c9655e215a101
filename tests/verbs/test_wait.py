from tests.support.jobs import FOREVER, job, states


def test_a_dry_wait_leaves_the_services_of_an_unlinked_run(local_desk):
    roles = {"ps": {"command": FOREVER, "hosts": "gpu1"}, "worker": {"hosts": "gpu2"}}
    local_desk.inventory(job("true", link=False, roles=roles))
    local_desk.orch("deploy")
    assert "Would stop ps-0" in local_desk.inv("--dry", "wait", check=1).stderr
    assert states(local_desk.status())["ps-0"] == "running"
    local_desk.inv("wait")
    assert states(local_desk.status())["ps-0"] == "stopped"
