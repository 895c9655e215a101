"""Many hosts, jump hosts, and hosts that do not answer."""

import shutil
import socket

from orchestrator.core.model.job import Host
from tests.support.sshd import free_port
from tests.support.wait import until
from tests.transport.rig import User, echoes, frozen, logins


def test_hosts_behind_a_strict_bastion_share_one_connection(rig):
    bastion, server = rig.server("MaxStartups 2"), rig.server("MaxStartups 64")
    rig.host("bastion", bastion)
    rig.host("gpu*", server)
    with rig.client.config.open("a") as config:
        config.write("Host *\n  ProxyJump bastion\n")
    hosts = [Host(f"gpu{n}", transport="fabric" if n % 8 else "openssh") for n in range(32)]
    with rig.connector() as connector:
        assert rig.reaches(*hosts, connector=connector)
        assert logins(bastion) == 1
    until(lambda: bastion.pids() == [bastion.pid])


def test_chains_of_jump_hosts(rig):
    outer, inner = rig.server(), rig.server()
    rig.host("outer", outer)
    rig.host("inner", inner)
    rig.host("nested", inner, ProxyJump="outer")
    assert rig.reaches(rig.host("a", ProxyJump="outer,inner"), rig.host("b", ProxyJump="nested"))
    assert (logins(outer), logins(inner)) == (1, 2)


def test_loop_of_jump_hosts(rig):
    server = rig.server()
    hosts = [rig.host("a", server, ProxyJump="b"), rig.host("b", server, ProxyJump="a")]
    assert "behind itself" in rig.refusal(*hosts).message


def test_refused_bastion_is_tried_once_and_named(rig):
    bastion, server = rig.server(), rig.server()
    rig.host("bastion", bastion, authorized=False)
    hosts = [rig.host(f"gpu{n}", server, ProxyJump="bastion") for n in range(4)]
    connector = rig.connector()
    message = rig.refusal(*hosts, connector=connector).message
    assert message.startswith("gpu0: jump host bastion: ")
    assert "Permission denied" in message
    assert until(lambda: bastion.log.read_text().count("[preauth]")) == 1
    bastion.authorize(rig.client.public_key)
    # A rejection lasts for the whole command, since more tries could get the user banned.
    assert "Permission denied" in rig.refusal(*hosts, connector=connector).message
    assert rig.reaches(*hosts, connector=rig.connector())


def test_host_that_the_bastion_cannot_reach(rig, transport):
    rig.host("bastion")
    port = free_port()
    host = rig.host("box", transport=transport, ProxyJump="bastion", Port=port)
    assert f"cannot connect to 127.0.0.1 port {port}" in rig.refusal(host).message


def test_lost_bastion_is_reconnected(rig):
    bastion = rig.server()
    rig.host("bastion", bastion)
    host, connector = rig.host("box", ProxyJump="bastion"), rig.connector()
    pipe = rig.pipe(host, connector=connector)
    bastion.stop()
    assert pipe.recv() == b""
    bastion.start()
    assert rig.reaches(host, connector=connector)


def test_bastion_is_reconnected_after_tmp_is_emptied(rig):
    rig.host("bastion")
    host, connector = rig.host("box", ProxyJump="bastion"), rig.connector()
    assert rig.reaches(host, connector=connector)
    shutil.rmtree(connector._openssh._folder)
    assert rig.reaches(host, connector=connector)


def test_host_lost_behind_a_bastion_ends_its_pipe(rig, transport):
    rig.host("bastion")
    server = rig.server()
    pipe = rig.pipe(rig.host("box", server, transport, ProxyJump="bastion"))
    assert echoes(pipe)
    server.stop()
    assert pipe.recv() == b""


def test_dropped_connections_are_retried(rig, transport):
    server = rig.server("MaxStartups 1")
    host = rig.host("box", server, transport)
    with socket.create_connection((server.address, server.port)) as occupant:
        occupant.recv(100)
        future = rig.connector().open_all([host], lambda _: ["cat"])["box"]
        until(lambda: "MaxStartups" in server.log.read_text())
    pipe = future.result(30)
    assert echoes(pipe)
    pipe.close()


def test_unknown_keys_on_one_busy_server_make_one_question(rig, monkeypatch):
    monkeypatch.setattr("orchestrator.transport.prompter._TIMEOUT", 20)
    server = rig.server("MaxStartups 2")
    hosts = [rig.host(f"gpu{n}", server, HostKeyAlias=f"gpu{n}") for n in range(6)]
    assert rig.reaches(*hosts, user=User(True))


def test_frozen_hosts_fail_and_hold_nobody_up(rig):
    server = rig.server()
    stuck = [rig.host(kind, server, kind, ConnectTimeout=1) for kind in ("fabric", "openssh")]
    patient, good = rig.host("patient", server, ConnectTimeout=600), rig.host("good")
    with frozen([server.pid]):
        futures = rig.connector().open_all([patient, *stuck, good], lambda _: ["true"])
        futures["good"].result(30).close()
        for host in stuck:
            expected = f"{host.name}: no answer from 127.0.0.1 port {server.port} in 1 s"
            assert futures[host.name].exception(30).message == expected
        assert not futures["patient"].done()


def test_a_login_among_many_is_given_longer(rig):
    server = rig.server()
    stuck = rig.host("stuck", server, ConnectTimeout=1)
    others = [Host(f"here{n}", local=True) for n in range(25)]
    with frozen([server.pid]):
        futures = rig.connector().open_all([stuck, *others], lambda _: ["true"])
        for host in others:
            futures[host.name].result(30).close()
        assert futures["stuck"].exception(30).message.endswith(" in 2.5 s")
