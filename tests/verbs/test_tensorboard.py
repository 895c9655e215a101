import contextlib
import json
import signal
import time
import urllib.error
import urllib.parse
import urllib.request

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tests.support.jobs import job
from tests.support.sshd import free_port
from tests.support.verbs import finished, folder, next_line, second_desk
from tests.support.wait import until

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def log_point(logdir, step):
    logdir.mkdir(parents=True, exist_ok=True)
    summary = Summary(value=[Summary.Value(tag="loss", simple_value=step)])
    event = Event(wall_time=time.time(), step=step, summary=summary)
    with open(logdir / "events.out.tfevents.1.test", "ab") as file:
        RecordWriter(file).write(event.SerializeToString())


def await_curve(url, curve, steps):
    def shown():
        query = urllib.parse.urlencode({"run": curve, "tag": "loss"})
        address = f"{url}data/plugin/scalars/scalars?{query}"
        with contextlib.suppress(OSError), DIRECT.open(address, timeout=60) as answer:
            return [step for _, step, _ in json.load(answer)] == steps

    until(shown, 90)


def test_one_url_lasts_through_a_dropped_connection_and_the_end_of_the_run(desk, tmp_path):
    gpu1, gpu2 = desk.hosts.values()
    desk.inventory(job(tensorboard={"port": free_port()}))
    logdir = folder(gpu2, desk.json("deploy")["run"]) / "logdir/w1"
    log_point(logdir, 1)
    scratch, port = tmp_path / "scratch", free_port()
    scratch.mkdir()
    serving = desk.spawn("tensorboard", "--port", port, env={"TMPDIR": scratch})
    url = next_line(serving)
    assert url.startswith(f"http://127.0.0.1:{port}/")
    await_curve(url, "w1", [1])
    assert not list(scratch.glob("*tensorboard*")), "it should be the head's TensorBoard"

    gpu1.sshd.stop()
    log_point(logdir, 2)
    gpu1.start_sshd()
    await_curve(url, "w1", [1, 2])

    desk.orch("kill", "--grace", "1")
    log_point(logdir, 3)
    await_curve(url, "w1", [1, 2, 3])
    with pytest.raises(urllib.error.HTTPError, match="404"):
        DIRECT.open(f"http://127.0.0.1:{port}/data/runs")
    secret = url.split("/")[3]
    assert not any(secret in process.cmdline for process in desk.processes())

    serving.kill()
    until(lambda: not desk.processes() and not list(scratch.glob("*tensorboard*")))


def test_a_second_desk_serves_several_runs_live_with_or_without_a_link(desk):
    gpu1, gpu2 = desk.hosts.values()
    desk.inventory(job("true", link=False))
    old = finished(desk, "--name", "old")
    new = desk.json("deploy", "--name", "new", "--workers", "2", "--", "sleep", "600")["run"]
    log_point(folder(gpu1, old) / "logdir", 1)
    log_point(folder(gpu2, new) / "code/runs/a", 5)
    serving = desk.spawn("tensorboard", "old", "new", "--json", **second_desk(desk))
    answer = json.loads(next_line(serving))
    assert (answer["host"], answer["runs"]) == (None, [old, new])
    await_curve(answer["url"], "old", [1])
    await_curve(answer["url"], "new/runs/a", [5])

    gpu2.sshd.stop()
    log_point(folder(gpu1, old) / "logdir", 2)
    log_point(folder(gpu2, new) / "code/runs/a", 6)
    await_curve(answer["url"], "old", [1, 2])
    gpu2.start_sshd()
    await_curve(answer["url"], "new/runs/a", [5, 6])

    serving.send_signal(signal.SIGINT)
    assert serving.wait(60) == 130
    assert not [process for process in desk.processes() if "tensorboard" in process.cmdline]


@pytest.mark.parametrize("reason", ["gpu1 runs no TensorBoard", "the hosts have no link"])
@pytest.mark.slow
def test_the_desk_serves_a_live_run_that_its_head_cannot_show(desk, reason):
    gpu1, gpu2 = desk.hosts.values()
    program = gpu1.write("own/tensorboard", "sleep 600" if "link" in reason else "exit 127")
    program.chmod(0o755)
    desk.inventory(job(tensorboard=True, link="link" not in reason, setup="PATH=~/own:$PATH"))
    log_point(folder(gpu2, desk.json("deploy")["run"]) / "logdir", 1)
    serving = desk.spawn("tensorboard")
    await_curve(next_line(serving), ".", [1])
    assert reason in next_line(serving, "stderr")
