"""A large project leaves the desk once, and hosts pass it on."""

import random

import pytest

from tests.support.desk import patched_orch
from tests.support.jobs import folder_of, job, tree

WEIGHTS = random.Random(0).randbytes(5_000_000)
COUNTING = """\
import os
from orchestrator.client.snapshot import Snapshot
def read(snapshot, spans, may_deflate, really=Snapshot.read):
    with open(os.path.expanduser("~/sent"), "a") as file:
        print(sum(span.length for span in spans), file=file)
    return really(snapshot, spans, may_deflate)
Snapshot.read = read
"""
# Before a host offers the project, its largest content is damaged or lost.
SPOILING = """\
import pathlib
from orchestrator.backends.ssh.relay import Relay
def offer(relay, connection, really=Relay._offer):
    stored = pathlib.Path({homes}[connection.host.name]).glob(".orchestrator/objects/*")
    largest = max(stored, key=lambda path: path.stat().st_size)
    largest.{spoil}
    really(relay, connection)
Relay._offer = offer
"""


def times_sent(desk, patch=""):
    (desk.project / "weights").write_bytes(WEIGHTS)
    desk.inventory(job("true", workers=len(desk.hosts)))
    program = patched_orch(COUNTING + patch)
    desk.run(*program, "deploy", "--follow", "--hosts", ",".join(desk.hosts), timeout=180)
    status = desk.status()
    for host in desk.hosts.values():
        assert tree(folder_of(host, status) / "code") == tree(desk.project)
    return sum(map(int, (desk.home / "sent").read_text().split())) // len(WEIGHTS)


def test_the_desk_sends_it_once(desk):
    assert times_sent(desk) == 1


@pytest.mark.slow
@pytest.mark.parametrize("spoil", ["unlink()", f"write_bytes(bytes({len(WEIGHTS)}))"])
def test_what_a_peer_spoils_comes_from_the_desk(desk, spoil):
    homes = {name: str(host.home) for name, host in desk.hosts.items()}
    assert times_sent(desk, SPOILING.format(homes=homes, spoil=spoil)) == 2


@pytest.mark.slow
def test_more_hosts_than_one_serves_get_it_from_each_other(lab):
    assert times_sent(lab(7)) == 1


@pytest.mark.slow
def test_hosts_that_cannot_reach_each_other_get_it_from_the_desk(lab):
    desk = lab(3)
    isolate = "link set {} type bridge_slave isolated on"
    desk.network.configure(*map(isolate.format, ["gpu2", "gpu3"]))
    head_is_last = """\
import time
def await_source(relay, connection, really=Relay._await_source):
    while connection.host.name == "gpu1" and len(relay._asked) < 2:
        time.sleep(0.05)
    while connection.host.name == "gpu1" and relay._coming:
        time.sleep(0.05)
    return really(relay, connection)
Relay._await_source = await_source
"""
    importing = "from orchestrator.backends.ssh.relay import Relay\n"
    assert times_sent(desk, importing + head_is_last) >= 2
