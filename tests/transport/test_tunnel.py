import contextlib
import shutil
import socket
import socketserver
import subprocess
import sys
import threading

import pytest

from orchestrator.core.errors import Unavailable, Unreachable
from orchestrator.core.model.job import Host
from orchestrator.transport import connector
from tests.support.sshd import free_port
from tests.support.wait import until
from tests.transport.rig import failed_logins, frozen


class Shout(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read().upper())


@pytest.fixture
def service():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Shout) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_address[1]
        server.shutdown()


def answers(port, text=b"hello"):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 10) as sock:
        sock.sendall(text)
        sock.shutdown(socket.SHUT_WR)
        with sock.makefile("rb") as stream:
            return stream.read() == text.upper()
    return False


@pytest.mark.parametrize("kind", ["local", "direct", "jump"])
def test_tunnel_carries_data_until_it_is_left(rig, service, kind):
    rig.host("bastion")
    jump = "bastion" if kind == "jump" else None
    host = Host("box", local=True) if kind == "local" else rig.host("box", ProxyJump=jump)
    port = free_port()
    with rig.connector().tunnel(host, port, service):
        assert answers(port, b"abc" * 1_000_000)
    socket.create_server(("127.0.0.1", port)).close()


def test_client_sees_the_service_hang_up(rig):
    port = free_port()
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        rig.connector().tunnel(rig.host("box"), port, listener.getsockname()[1]),
        socket.create_connection(("127.0.0.1", port), 10) as client,
    ):
        listener.accept()[0].close()
        assert client.recv(1) == b""


def test_tunnel_outlasts_a_dropped_and_a_frozen_connection(rig, service, monkeypatch):
    server, port = rig.server(), free_port()
    with rig.connector().tunnel(rig.host("box", server), port, service):
        monkeypatch.setattr(connector, "_TUNNEL_KEEPALIVE", 1)  # for the later logins
        assert answers(port)
        server.stop()
        assert not answers(port)
        server.start()
        until(lambda: answers(port))
        with frozen(server.pids()[1:]):
            until(lambda: answers(port))


def test_tunnel_that_cannot_open_says_why(rig, service):
    host = rig.host("box", authorized=False)
    with pytest.raises(Unavailable, match="in use"), rig.connector().tunnel(host, service, service):
        pass
    with pytest.raises(Unreachable, match="denied"), rig.connector().tunnel(host, free_port(), 1):
        pass


def test_tunnel_does_not_retry_a_rejected_login(rig, service):
    server = rig.server()
    port = free_port()
    with rig.connector().tunnel(rig.host("box", server), port, service):
        server.stop()
        server.authorized_keys.write_text("")
        server.start()
        until(lambda: not answers(port) and failed_logins(server))
        for _ in range(3):
            assert not answers(port)
    assert failed_logins(server) == 1


def test_nothing_outlives_a_killed_desk(rig, service):
    bastion, server, port = rig.server(), rig.server(), free_port()
    rig.host("bastion", bastion)
    rig.host("box", server, ProxyJump="bastion")
    program = f"""
from orchestrator.core.model.job import Host
from orchestrator.transport.connector import Connector
connector = Connector(None)
with connector.tunnel(Host("box"), {port}, {service}):
    print(connector._openssh._folder, flush=True)
    input()
"""
    desk = rig.background(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    rig.cleanup.callback(shutil.rmtree, desk.stdout.readline().strip())
    until(lambda: answers(port))
    desk.kill()
    until(lambda: (server.pids(), bastion.pids()) == ([server.pid], [bastion.pid]))
    assert not answers(port)
