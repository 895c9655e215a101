import pytest

from tests.support.jobs import await_log, job, log_of
from tests.support.wait import until


@pytest.mark.slow
def test_a_retry_waits_for_its_card_and_status_says_why_the_last_one_ended(local_desk):
    desk = local_desk
    desk.gpus.install(1)
    go = desk.folder / "go"
    take_go = f"until rm {go} 2>/dev/null; do sleep 0.05; done"
    command = f"echo try $ORCH_RESTARTS; {take_go}; printf boom; exit 3"
    desk.inventory(job(command, roles={"worker": {"gpus": 1, "restarts": 1}}))
    status = desk.json("deploy")
    desk.gpus.busy(0)
    go.touch()
    until(lambda: desk.process("w-0")["state"] == "pending")
    assert "Last attempt of w-0: exit code 3: boom" in desk.orch("status").stdout
    assert "try 1" not in log_of(desk, status, "w-0")
    desk.gpus.free(0)
    assert "boom\n[orch: restart 1 at " in await_log(desk, status, "w-0", "try 1")
