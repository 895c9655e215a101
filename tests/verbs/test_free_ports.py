"""Ports: chosen on the hosts, and freed only by the rules. In a lab, where all are ours to use."""

import json

from tests.support.jobs import job
from tests.support.wait import until

LISTEN = (
    "import socket, sys, time; s = socket.create_server(('', int(sys.argv[1]))); time.sleep(600)"
)
CONNECT = "import socket, time; s = socket.create_connection(('127.0.0.1', 12300)); time.sleep(600)"


def listen(host, port, user=None, mark=""):
    pid = host.start(f'env {mark} /usr/bin/python3 -ISc "{LISTEN}" {port}', user)
    until(lambda: f":{port:04X} 00000000:0000 0A" in host.root("cat /proc/net/tcp").stdout)
    return pid


def pids(host):
    return {process.pid for process in host.processes()}


def serving(port=None):
    role = {"count": 2, "ready": "port", **({"port": port} if port else {})}
    return job(["/usr/bin/python3", "-ISc", LISTEN, "{port}"], roles={"worker": role})


def test_deploy_avoids_taken_ports_and_frees_fixed_ones_only_by_the_rules(lab):
    desk = lab(1)
    host = desk.hosts["gpu1"]
    theirs, own = listen(host, 12222, "other"), listen(host, 12300)
    client = host.start(f'/usr/bin/python3 -ISc "{CONNECT}"')
    desk.inventory(serving())
    first = desk.json("deploy")
    assert [process["port"] for process in first["processes"]] == [12223, 12224]

    def refusal(port, *flags):
        desk.inventory(serving(port))
        return desk.orch("deploy", "--name", "fixed", *flags, check=1).stderr

    assert "port 12222 is held by a process of other" in refusal(12221, "--free-ports")
    assert f"of run {first['run']}" in refusal(12224, "--free-ports")
    assert f"(pid {own}, dev)" in refusal(12300)
    assert {theirs, own, client} <= pids(host)

    ended_run = "'ORCH_OWNER=/home/dev/.orchestrator/runs/ended/hosts/gpu1|w-0'"
    leftover = listen(host, 12302, mark=ended_run)
    desk.inventory(serving(12301))
    desk.orch("deploy", "--name", "fixed")
    assert leftover not in pids(host)
    desk.inventory(serving(12300))
    freed = desk.json("deploy", "--name", "fixed", "--replace", "--free-ports")
    assert [process["port"] for process in freed["processes"]] == [12300, 12301]
    assert {theirs, own, client} & pids(host) == {theirs, client}


def test_free_ports_asks_and_kills_only_the_users_own_listeners(lab):
    desk = lab(2)
    host, elsewhere = desk.hosts.values()
    desk.inventory()
    own, theirs, spared = (
        listen(host, 12300),
        listen(host, 12345, "other"),
        listen(elsewhere, 12300),
    )
    client = host.start(f'/usr/bin/python3 -ISc "{CONNECT}"')
    words = ["free-ports", "12299-12301", "--hosts", "gpu1"]

    assert f"(pid {own}, dev)" in desk.inv(*words, "--dry", "--yes").stdout
    assert "--yes" in desk.orch(*words, input="y\n", check=2).stderr
    terminal = desk.on_terminal(*words)
    terminal.expect("[y/N]")
    terminal.type("\n")
    assert terminal.wait() == 1
    assert own in pids(host)

    done = desk.make(
        "free-ports", "PORTS=12299-12301,12345", "HOSTS=gpu1", "ARGS=-y --json", check=2
    )
    assert [holder["port"] for holder in json.loads(done.stdout)["left"]["gpu1"]] == [12345]
    assert {own, theirs, client} & pids(host) == {theirs, client}
    assert spared in pids(elsewhere)
    assert "free" in desk.orch(*words).stdout


def test_a_taken_port_far_down_the_list_is_avoided_by_deploy_and_resume(lab):
    """A deploy first tries only some ports, and meets this one as it reserves."""
    desk = lab(1)

    def ports(*command):
        return {process["port"] for process in desk.json(*command)["processes"]}

    desk.inventory(job(workers=36, mode="nohup"))
    listen(desk.hosts["gpu1"], 12255, "other")
    assert ports("deploy") == set(range(12222, 12259)) - {12255}
    desk.orch("kill")
    listen(desk.hosts["gpu1"], 12257, "other")
    assert ports("resume") == set(range(12222, 12260)) - {12255, 12257}
