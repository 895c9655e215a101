"""One ps with a worker for each game, and a queue of pairs."""

import re
import signal

import pytest

from tests.support.jobs import await_end, log_of, states
from tests.support.tensorboard import curves
from tests.support.wait import until

HOLD = """\
import os, socket, sys, time
port, subject = map(int, sys.argv[1:])
server = socket.create_server(("", port))
print(f"subject {subject} has port {port}")
if subject < 7:
    open(os.environ["ORCH_LOGDIR"] + "/done", "w").close()
time.sleep(600)
"""


def test_one_ps_serves_a_worker_for_each_game(local_desk):
    desk = local_desk
    job = desk.copy("examples/recipes") / "shared-ps.yaml"
    job.write_text(
        job.read_text().replace("--curves {logdir}/{game} ", "") + "tensorboard: false\n"
    )
    desk.inventory()
    status = desk.json("deploy", "--job", job, "--args", "--episodes 1", "--follow")
    assert status["state"] == "succeeded"
    held = re.findall(r"holding (\w+)/", log_of(desk, status, "ps-0"))
    assert set(held) == {"Pong", "Breakout", "Seaquest"}
    assert "playing Breakout" in log_of(desk, status, "w-1")


@pytest.mark.slow
def test_queue_advances_without_the_desk_and_tensorboard_names_its_trials(desk):
    for host in desk.hosts.values():
        host.gpus.install(1)
    job = desk.copy("examples/recipes") / "pairs.yaml"
    desk.inventory()
    planned = desk.json("deploy", "--job", job, "-n")
    assert len(planned["trials"]) == 116

    smaller = ("--matrix", "game=Pong,Chess,Breakout", "--matrix", "subject=57")
    first = desk.json(
        "deploy", "--job", job, *smaller, "--args", "--episodes 1 --linger", check=None
    )
    await_end(desk)  # with no command of the desk's meanwhile
    status = desk.status(check=None)
    assert [t["state"] for t in status["trials"]] == ["succeeded", "failed", "succeeded"]
    assert [t["hosts"] for t in first["trials"][:2]] == [["gpu1"], ["gpu2"]]
    for process in status["processes"]:
        assert process["gpus"] == ([0] if process["role"] == "worker" else [])
    ps = desk.process("t2/ps-0", check=None)
    output = desk.orch("logs", "t2").stdout
    assert f"playing Breakout as subject 57 with {ps['address']}:{ps['port']}" in output
    assert "holding Breakout/0/0" in output and "Pong" not in output

    board = desk.spawn("tensorboard")
    url = board.stdout.readline().strip()
    found = until(lambda: len(now := curves(url)) == 2 and now, 90)
    assert {run for run, _ in found} == {"t0-game=Pong,subject=57", "t2-game=Breakout,subject=57"}
    board.send_signal(signal.SIGINT)
    board.wait(30)


def test_status_kill_and_fixed_ports_in_a_queue(lab):
    desk = lab(2)
    # Listening fails if the trial before still has the port.
    desk.write("hold.py", HOLD)
    roles = {"worker": {"port": 12222, "done": {"file": "{logdir}/done"}}}
    job = {"command": "python hold.py {port} {subject}", "matrix": {"subject": "0..9"}}
    desk.inventory({**job, "roles": roles, "parallel": 8, "tensorboard": False})
    desk.orch("deploy")

    def trials():
        return [trial["state"] for trial in desk.status(check=None)["trials"]]

    until(lambda: trials() == ["succeeded"] * 7 + ["running", "running", "pending"], 60)
    shown = desk.orch("status").stdout
    assert re.search(r"━{11} +7/10 .*1 pending, 2 running, 7 succeeded, \S+ left", shown), shown
    assert re.search(r"t7 +gpu\d +running .* subject=7", shown)
    until(lambda: desk.orch("logs", "t7").stdout.endswith("subject 7 has port 12222\n"))

    desk.orch("kill", "t7")
    until(lambda: trials()[7:] == ["killed", "running", "running"])
    status = desk.status(check=None)
    assert states(status)["t8/w-0"] == "running"
    assert status["trials"][9]["hosts"] == status["trials"][7]["hosts"]
