"""Separate machines as labs have them: one home for all, several networks, a strict logind."""

import json
import re
import signal

from orchestrator.agent.system.logind import judge
from tests.support.jobs import await_end, await_log, folder_of, job, log_of, states, tree

EVENTS = (
    "mkdir -p {logdir}/{process}; printf '%30s' {host} >{logdir}/{process}/events.out.tfevents.1"
)
# The last worker waits until each has written, so that every host sees every file.
GATHER = "until [ $(ls {logdir}/*/* | wc -l) = 3 ]; do sleep 0.1; done"
MEET = """\
import json, os, socket, time
with socket.create_server(("", int(os.environ["ORCH_PORT"]))) as server:
    for peer in json.loads(os.environ["ORCH_CLUSTER"])["worker"]:
        while socket.socket().connect_ex((peer.split(":")[0], int(peer.split(":")[1]))):
            time.sleep(0.1)
    print("met all")
    time.sleep(600)
"""


def test_shared_home_has_one_copy_of_code_and_curves_and_a_record_for_each_host(lab):
    desk = lab(3, shared_home=True, rtt_ms=100)  # so that all three find the code missing
    head = desk.hosts["gpu1"]
    for number in range(200):
        desk.write(f"src/{number}.py", f"{number:2000}")
    mirror_only = {"tensorboard": {}, "setup": "PATH=/usr/bin:/bin"}
    sync = {"exclude": ["hosts.yaml"]}  # its size varies with --python38
    desk.inventory(job(f"echo {{host}}; {EVENTS}; {GATHER}", workers=3, sync=sync, **mirror_only))
    done = desk.orch("deploy", "--follow", "--json")
    status = json.loads(done.stdout)
    run = folder_of(head, status)
    assert [log_of(desk, status, f"w-{n}") for n in range(3)] == ["gpu1\n", "gpu2\n", "gpu3\n"]
    assert sorted(path.name for path in run.iterdir()) == [
        "baseline.json",
        "code",
        "hosts",
        "logdir",
    ]
    assert re.findall(r"copy to .*: (.*)", done.stderr) == ["400 kB"]
    mirrored = sorted(tree(run / "hosts/gpu1/mirror").values())
    assert mirrored == [name.rjust(30).encode() for name in desk.hosts]


def test_local_and_remote_hosts_reach_each_other_past_docker_bridges(lab):
    desk = lab(1)
    bridge = "ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0; "
    bridge += "ip link set docker0 up"
    desk.hosts["gpu1"].root(bridge)
    desk.run("bash", "-ec", f"PATH=$PATH:/usr/sbin; {bridge}")
    desk.add_local_host("here")
    desk.write("meet.py", MEET)
    desk.inventory(job("python meet.py"))
    status = desk.json("deploy", "--hosts", "here,gpu1")
    assert [process["address"] for process in status["processes"]] == ["10.213.0.1", "10.213.1.1"]
    for name in "w-0", "w-1":
        await_log(desk, status, name, "met all")
    desk.orch("kill")

    desk.inventory(job(), hosts={"here": {"interface": "docker0"}})
    refusal = desk.orch("deploy", "--hosts", "here,gpu1", check=1).stderr
    assert "gpu1 cannot reach this host at 172.17.0.1" in refusal
    await_end(desk)


def test_logind_that_kills_is_named_and_what_vanished_is_lost(lab):
    desk = lab(1)
    host = desk.hosts["gpu1"]
    drop_ins = "/run/systemd/logind.conf.d"
    host.root(
        f"mkdir -p {drop_ins}; printf '[Login]\\nKillUserProcesses = yes\\n' >{drop_ins}/a.conf"
    )
    desk.inventory(job(workers=1))
    warning = desk.orch("deploy").stderr
    assert "gpu1: KillUserProcesses=yes" in warning
    assert "loginctl enable-linger" in warning
    for signum in signal.SIGSTOP, signal.SIGKILL:  # all at once, so that none records an end
        for process in host.processes():
            process.kill(signum)
    await_end(desk)
    assert states(desk.json("wait", check=1)) == {"w-0": "lost"}


def test_logind_settings():
    assert "shared memory" in judge({"RemoveIPC": "yes"}, "dev")[0].message
    assert judge({"KillOnlyUsers": "dev"}, "dev")
    assert not judge({"KillUserProcesses": "yes", "KillExcludeUsers": "dev"}, "dev")
    assert not judge({"KillUserProcesses": "yes", "RemoveIPC": "yes"}, "root")
