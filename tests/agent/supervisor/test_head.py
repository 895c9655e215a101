"""A real Head on its loop, with hosts and agents that the test plays over socket pairs."""

import os
import socket
import time

import pytest

from orchestrator.agent.state import events
from orchestrator.agent.supervisor.head import Head
from orchestrator.agent.supervisor.recorder import EventRecorder
from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.config.job.flags import JobFlags
from orchestrator.config.job.request import load_request
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling.progress import begin
from orchestrator.core.wire import messages


class Rig:
    """The head is on `a`, and the only process is on `b`."""

    def __init__(self, folder):
        path = folder / "hosts.yaml"
        path.write_text("hosts: {a: {local: true}, b: {local: true}}\njob: {command: 'true'}\n")
        request = load_request(str(path), None, JobFlags(), folder, None)
        hosts = [PlannedHost(host, "127.0.0.1", str(folder), str(folder)) for host in request.hosts]
        plan = Plan("run", request.job, hosts, [Placement("w-0", "worker", 0, "b", 12222)])
        self.folders = plan.folders("a")
        os.makedirs(self.folders.own)
        self.loop = Loop()
        self.recorder = EventRecorder(self.folders)
        self.head = Head(self.loop, plan, "a", begin(plan, "a"), self.recorder, self.finish)
        self.peers = []

    def finish(self, order):
        self.head.end_run(order)

    def settle(self, now=None):
        for _ in range(8):
            self.head.tick(now or time.monotonic())
            self.loop.turn(0)

    def link(self, host):
        peer = self._keep(self.head.connections.connect_locally())
        self.say(peer, messages.Hello(host))
        return peer

    def say(self, peer, message):
        peer.send(message)
        self.settle()

    def ask(self, request):
        near, far = socket.socketpair()
        agent = self._keep(near)
        self.head.on_request(self._keep(far), request)
        self.settle()
        return agent.received

    def start(self):
        host = self.link("b")
        assert self.ask(messages.Commit(["b"], 60)) == [messages.Committed([])]
        self.say(host, messages.Held(0))
        return host

    def kinds(self):
        return [event.kind.value for event in events.read(self.folders)]

    def _keep(self, connection):
        peer = Peer(self.loop, connection, lambda peer, message: peer.received.append(message))
        peer.received = []
        self.peers.append(peer)
        return peer


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    for peer in [*rig.peers, *rig.head.connections.peers.values()]:
        peer.close()


def test_a_commit_waits_for_the_hosts_and_is_refused_after_its_deadline(rig):
    answers = rig.ask(messages.Commit(["b"], 60))
    assert answers == []
    rig.settle(time.monotonic() + 61)
    assert answers[0].message == "b cannot reach this host at 127.0.0.1"
    assert not rig.head.is_committed


def test_a_start_is_sent_only_once_it_is_stored(rig):
    host = rig.link("b")
    rig.ask(messages.Commit(["b"], 60))
    os.rename(rig.folders.own, f"{rig.folders.own}.away")
    heard = []
    rig.recorder.listeners.append(heard.append)
    rig.say(host, messages.Held(0))
    assert messages.Start("w-0", 0) not in host.received
    assert [event.kind.value for event in heard].count("error") == 1
    os.rename(f"{rig.folders.own}.away", rig.folders.own)
    rig.settle(time.monotonic() + 1)
    assert host.received.count(messages.Start("w-0", 0)) == 1


def test_a_poll_is_answered_without_a_host_that_stays_silent(rig):
    rig.start()
    answers = rig.ask(messages.Poll())
    assert answers == []
    rig.settle(time.monotonic() + 5)
    assert answers[0].heard == []


def test_a_lost_host_is_recorded_and_gets_its_orders_again(rig):
    rig.start()
    rig.settle(time.monotonic() + 60)
    lost = events.read(rig.folders)[-1]
    assert (lost.kind.value, lost.host) == ("host_lost", "b")
    assert "silent" in lost.cause
    assert messages.Start("w-0", 0) in rig.link("b").received


def test_the_end_of_a_run_is_recorded_last_and_a_host_that_says_bye_is_not_lost(rig):
    host = rig.start()
    rig.say(host, messages.Reported(Report("w-0", 0, State.SUCCEEDED, exit_code=0), time.time()))
    assert host.received[-1] == messages.Finish(killed=False)
    rig.say(host, messages.Bye(can_be_seen_off=True))
    host.close()
    rig.settle()
    assert rig.kinds()[:2] == ["host_linked", "run_committed"]
    assert "process_succeeded" in rig.kinds()
    assert rig.kinds()[-1] == "run_ended"


def test_a_host_that_links_after_a_kill_is_told_to_stop(rig):
    rig.say(rig.start(), messages.Finish(killed=True))
    assert messages.Finish(killed=True) in rig.link("b").received
    (killed,) = [event for event in events.read(rig.folders) if event.kind.value == "run_killed"]
    assert killed.cause == "it was killed on b"
