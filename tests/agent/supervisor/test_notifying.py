import pytest

from tests.support.jobs import await_end, job
from tests.support.wait import until

pytestmark = pytest.mark.slow


def record_in(path):
    path.touch()
    return f'echo "$ORCH_EVENT $ORCH_MESSAGE" >> {path}'


@pytest.mark.parametrize(
    ("victim", "words"), [("gpu1", "gpu2 no longer hears from gpu1"), ("gpu2", "lost gpu2")]
)
def test_one_host_tells_of_a_lost_one(desk, victim, words):
    desk.add_ssh_host("gpu3")
    heard = desk.folder / "heard"
    desk.inventory(job(workers=3, notify=record_in(heard)))
    desk.orch("deploy")
    for process in desk.hosts[victim].processes():
        if process.name == "orch:supervisor":
            process.kill()
    until(heard.read_text, 60)
    desk.orch("kill")
    await_end(desk)
    (line,) = heard.read_text().splitlines()
    assert line.startswith("lost ") and words in line


def test_only_a_run_that_has_waited_says_that_it_started(local_desk):
    desk = local_desk
    heard = desk.folder / "heard"
    desk.gpus.install(1)
    desk.inventory(job("true", roles={"worker": {"gpus": 1}}, notify=record_in(heard)))
    desk.orch("deploy", "--queue")
    await_end(desk)
    desk.gpus.busy(0)
    desk.orch("deploy", "--queue")
    desk.gpus.free(0)
    await_end(desk)
    kinds = [line.split()[0] for line in heard.read_text().splitlines()]
    assert kinds == ["succeeded", "started", "succeeded"]
