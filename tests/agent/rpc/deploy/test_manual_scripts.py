"""cmd.sh and kill.sh in a run's folder. In a lab, where no other test takes a port they reuse."""

import shutil
import signal

from tests.support.jobs import await_end, await_log, folder_of, job, log_of, states
from tests.support.wait import until

PS = """\
import os, socket, time
time.sleep(0.5)
server = socket.create_server((os.environ["ORCH_ADDRESS"], int(os.environ["ORCH_PORT"])))
time.sleep(600)
"""
WORKER = """\
: </dev/tcp/{ps_address}/{ps_port} || exit
(setsid sleep 600 &); (env -i sleep 600 &)
trap 'echo got TERM' TERM
echo "$GREETING from $PLACE with ${#TOKEN}"
while :; do sleep 0.1 || :; done 2>/dev/null
"""


def scripts(host, status):
    """Their folder, from the host's home."""
    return (folder_of(host, status) / "hosts" / host.name).relative_to(host.home)


def test_they_end_and_start_a_run_without_the_agent(lab):
    desk = lab(2)
    for host in desk.hosts.values():
        host.write(".bashrc", "export PLACE=rc\ngreet() { export GREETING=hello; }\n")
    first, second = desk.hosts.values()
    desk.write("ps.py", PS)
    roles = {"ps": {"command": "python ps.py", "ready": "port"}, "worker": {"count": 2}}
    roles["worker"]["after"] = "ps"
    desk.inventory(job(WORKER, roles=roles, setup="greet", secrets=["TOKEN"], grace=3))
    status = desk.json("deploy", env={"TOKEN": "secret"})
    for name in ("w-0", "w-1"):
        await_log(desk, status, name, "hello from rc with 6")
    one, two = scripts(first, status), scripts(second, status)
    bystander = first.start("sleep 600")
    for host in (first, second):
        shutil.rmtree(host.home / ".orchestrator/agent")

    assert "running already" in first.run(f"TOKEN=x {one}/cmd.sh", check=1).stderr
    assert second.run(f"{two}/kill.sh").stdout == "All have ended.\n"
    assert not second.processes()
    until(lambda: [process.pid for process in desk.processes()] == [bystander])
    assert set(states(desk.status(check=None)).values()) == {"killed"}
    before = log_of(desk, status, "w-0")
    assert before.count("got TERM") == 1

    assert "TOKEN" in first.run(f"{one}/cmd.sh", check=1).stderr
    waiting = desk.spawn(f"TOKEN=abc {two}/cmd.sh", program=["ssh", "gpu2"])
    assert "Waiting for ps-0" in waiting.stdout.readline()
    log = first.home / one / "by-hand/w-0.log"
    for turn in (1, 2):
        first.run(f"TOKEN=abc {one}/cmd.sh")
        until(lambda n=turn: log.read_text().count("from rc with 3") == n)
        assert waiting.wait(30) == 0
        until(lambda: "hello from rc with 3" in (second.home / two / "by-hand/w-1.log").read_text())
        assert "running already" in first.run(f"TOKEN=x {one}/cmd.sh", check=1).stderr
        first.run(f"{one}/kill.sh")
        assert [process.pid for process in first.processes()] == [bystander]
        assert second.processes()
    second.run(f"{two}/kill.sh")
    assert not second.processes()
    assert second.run(f"{two}/kill.sh").stdout == "Nothing was running here.\n"
    assert log_of(desk, status, "w-0") == before


def test_kill_needs_no_supervisor_and_cmd_starts_one_trial(lab):
    desk = lab(1)
    host = desk.hosts["gpu1"]
    roles = {"ps": {"command": "python ps.py", "ready": "port"}, "worker": {"after": "ps"}}
    desk.write("ps.py", PS)
    command = (
        ": </dev/tcp/{ps_address}/{ps_port} && echo seed {seed}; (env -i sleep 600 &); sleep 600"
    )
    desk.inventory(job(command, roles=roles, matrix={"seed": [4, 5]}, parallel=2))
    status = desk.json("deploy")
    await_log(desk, status, "t1/w-0", "seed 5")
    folder = scripts(host, status)
    (supervisor,) = (process for process in desk.processes() if process.name == "orch:supervisor")
    supervisor.kill(signal.SIGKILL)
    until(lambda: supervisor not in desk.processes())
    host.run(f"{folder}/kill.sh")
    await_end(desk)
    assert desk.status(check=None)["state"] == "killed"

    assert "TRIAL" in host.run(f"{folder}/cmd.sh", check=1).stderr
    host.run(f"{folder}/cmd.sh t1")
    until(lambda: "seed 5" in (host.home / folder / "by-hand/t1/w-0.log").read_text())
    assert not (host.home / folder / "by-hand/t0").exists()
    host.run(f"{folder}/kill.sh")
    assert not desk.processes()
