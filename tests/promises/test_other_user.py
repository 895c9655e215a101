"""One live run on two hosts, and what their other user can learn of it or do to it."""

import json
import shlex

import pytest

from orchestrator.backends.ssh.link_key import new_link_key
from orchestrator.core.wire import messages
from tests.support.jobs import await_log, folder_of, job, log_of, states
from tests.support.lab import Lab, why_no_lab
from tests.support.pythons import installations
from tests.support.wait import until

pytestmark = pytest.mark.skipif(bool(why_no_lab()), reason=why_no_lab() or "")

TRAIN = 'echo "private-log $ORCH_RESTARTS"; echo private-output >"$ORCH_LOGDIR/out"; sleep 600\n'
GUESSES = ["orchestrator", "orchestrator-dev", "orchestrator-42001", "tmux-42001"]
GUESSES += [".tensorboard-info"]
END_THE_RUN = messages.Hello("gpu2").pack() + messages.Finish(killed=True).pack()
FETCH = """\
import http.client, sys
for path in sys.argv[2:]:
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request("GET", path)
    answer = connection.getresponse()
    print(answer.status, answer.getheaders(), answer.read())
"""
KNOCK = f"""\
import socket, contextlib
names = {{line.split()[-1] for line in open("/proc/net/unix") if " @orchestrator/" in line}}
for name in names:
    with socket.socket(socket.AF_UNIX) as door, contextlib.suppress(OSError):
        door.settimeout(0.2)
        door.connect("\\0" + name[1:])
        door.sendall({END_THE_RUN!r})
        assert not door.recv(100)
print(len(names))
"""
STRANGERS = f"""\
import contextlib, socket, ssl, sys, time
def connect():
    return socket.create_connection((sys.argv[1], int(sys.argv[2])), 30)
for key in "key.pem", None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if key:
        tls.load_cert_chain(key)
    with tls.wrap_socket(connect()) as secured, contextlib.suppress(OSError):
        secured.sendall({END_THE_RUN!r})
        assert not secured.recv(100)
held = [connect() for _ in range(400)]
for data in {END_THE_RUN!r}, bytes(range(256)) * 4000, b"\\x16\\x03\\x01\\x20\\x00half a hello":
    held.append(connect())
    with contextlib.suppress(OSError):
        held[-1].sendall(data)
open("holding", "w").close()
time.sleep(600)
"""


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("shared") / "lab") as desk:
        for host in desk.hosts.values():
            host.run("umask 0; mkdir .orchestrator; chmod 755 . .orchestrator")
            host.run(f"cd /tmp; mkdir -m 777 {' '.join(GUESSES)}", user="other")
        desk.write("train.sh", f"# private-code\n{TRAIN}")
        keys = {"tensorboard": {}, "secrets": ["TOKEN"], "env": {"SETTING": "private-setting"}}
        desk.inventory(job("sh train.sh", **keys))
        yield desk


@pytest.fixture(scope="module")
def status(desk):
    status = desk.json("deploy", env={"TOKEN": "private-token"})
    await_log(desk, status, "w-1", "private-log")
    board = folder_of(desk.hosts["gpu1"], status) / "hosts/gpu1/processes/tb/output.log"
    until(lambda: board.exists() and "http://" in board.read_text(), 120)
    return status


@pytest.fixture(scope="module")
def secret_path(desk, status):
    record = folder_of(desk.hosts["gpu1"], status) / "hosts/gpu1/run.json"
    return json.loads(record.read_text())["tensorboard_path"]


def python(script, *args):
    return shlex.join(["/usr/bin/python3", "-ISc", script, *map(str, args)])


def test_nothing_of_the_run_can_be_read(desk, secret_path):
    # The brackets keep the search from finding its own command line.
    pattern = f"privat[e]-[a-z]+|{secret_path[:-1]}[{secret_path[-1]}]"
    places = "/home/dev /tmp /var/tmp /dev/shm /proc/[0-9]*/cmdline /proc/[0-9]*/environ"
    # A checkout under /tmp is mounted on the hosts too.
    tops = {path.parts[2] for path in installations() if path.is_relative_to("/tmp")}
    skipped = shlex.join(f"--exclude-dir={name}" for name in tops)
    search = f"grep -rsahoE -D skip {skipped} '{pattern}' {places} | sort -u"
    kinds = {f"private-{kind}" for kind in ("code", "log", "output", "setting", "token")}
    for host in desk.hosts.values():
        assert set(host.run(search).stdout.split()) >= {*kinds, secret_path}
        assert host.run(search, user="other").stdout == ""


def test_tensorboard_answers_only_under_its_secret_path(desk, status, secret_path):
    head, port = desk.hosts["gpu1"], status["tensorboard"]["port"]
    assert head.run(python(FETCH, port, f"/{secret_path}/data/runs")).stdout.startswith("200")
    paths = ["/", "/data/runs", "/data/environment", "/index.html", f"/{secret_path[:8]}/"]
    answers = head.run(python(FETCH, port, *paths), user="other").stdout
    assert [line[:3] for line in answers.splitlines()] == ["404"] * len(paths)
    assert secret_path not in answers
    listeners = head.run("lsof -nP -iTCP -sTCP:LISTEN -Fn").stdout.split()
    assert {line for line in listeners if line[0] == "n"} == {f"n127.0.0.1:{port}", "n*:22222"}


def test_tmux_is_closed_and_folders_made_first_stay_empty(desk, status):
    head = desk.hosts["gpu1"]
    (socket,) = (head.folder / "tmp").glob("*/socket")
    listing = f"tmux -S /tmp/{socket.parent.name}/socket list-windows -F '#W'"
    assert sorted(head.run(listing).stdout.split()) == ["tb", "w-0"]
    assert "Permission denied" in head.run(listing, user="other", check=1).stderr
    assert [path for name in GUESSES for path in (head.folder / "tmp" / name).iterdir()] == []


def test_strangers_can_neither_steer_nor_stall_the_run(desk, status):
    head, far = desk.hosts.values()
    assert int(head.run(python(KNOCK), user="other").stdout) >= 3
    far.write("key.pem", new_link_key(), user="other")
    far.start(python(STRANGERS, head.address, 22222), user="other")
    until((far.home.with_name("other") / "holding").exists, 60)

    desk.orch("restart", "w-1")  # an order that only the link can carry
    await_log(desk, status, "w-1", "private-log 1")
    after = until(lambda: not (now := desk.status())["notes"] and now)
    assert states(after) == {"w-0": "running", "w-1": "running"}
    assert log_of(desk, status, "w-0") == "private-log 0\n"


def test_root_that_another_user_made_first_is_refused(desk):
    first, second = desk.hosts.values()
    first.run("mkdir -m 777 /tmp/root", user="other")
    second.run("ln -s /home/dev /tmp/root", user="other")
    hosts = {name: {**host.settings, "root": "/tmp/root"} for name, host in desk.hosts.items()}
    desk.write("planted.yaml", json.dumps({"hosts": hosts, "job": job(name="planted")}))
    refusal = desk.orch("deploy", "--inventory", "planted.yaml", check=1).stderr
    assert all(word in refusal for word in ("gpu[1-2]", "/tmp/root"))
    assert list((first.folder / "tmp/root").iterdir()) == []
    assert not (second.home / "runs").exists()
