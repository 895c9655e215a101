"""The recipes of docs/notifications.md deliver, as they are written, to servers on loopback."""

import email
import json
import socketserver
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import pytest
import yaml

from tests.docs.pages import blocks
from tests.support.jobs import await_end, job

NTFY, SLACK, MAIL = map(yaml.safe_load, blocks("docs/notifications.md", "yaml"))


class Http(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.received.append((self.headers, body))
        self.send_response(404 if self.path == "/gone" else 200)
        self.end_headers()


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.received.append(email.message_from_bytes(data))
            self.wfile.write(b"221 bye\r\n" if line.startswith(b"QUIT") else b"250 ok\r\n")


@contextmanager
def serve(handler):
    with socketserver.TCPServer(("127.0.0.1", 0), handler) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}", server.received
        server.shutdown()


def fail_with(desk, recipe, secrets):
    desk.inventory(job("echo '@/x \"lö\" <b>'; exit 3", workers=1, **recipe))
    desk.orch("deploy", check=None, env=secrets)
    await_end(desk)


@pytest.mark.slow
def test_ntfy(local_desk):
    with serve(Http) as (address, received):
        fail_with(local_desk, NTFY, {"NTFY_URL": f"http://{address}/topic"})
    ((headers, body),) = received
    assert headers["Title"] == "failed"
    assert body.endswith('exit code 3\n  | @/x "lö" <b>')


@pytest.mark.slow
def test_mail(local_desk):
    with serve(Smtp) as (address, received):
        fail_with(local_desk, MAIL, {"SMTP_URL": f"smtp://{address}", "MAIL_TO": "me@localhost"})
    (mail,) = received
    assert mail["To"] == "me@localhost" and mail["Subject"].endswith(" failed")
    assert '@/x "lö" <b>' in mail.get_payload(decode=True).decode()


@pytest.mark.slow
def test_slack_by_doctor_which_also_tells_of_a_refusal(local_desk):
    desk = local_desk
    desk.inventory(job(workers=1))
    assert "has no `notify`" in desk.orch("doctor", "--notify-test", check=2).stderr
    desk.inventory(job(workers=1, **SLACK))
    with serve(Http) as (address, received):
        hook = {"SLACK_WEBHOOK": f"http://{address}/hook"}
        desk.orch("doctor", "--notify-test", "--dry", env=hook)
        desk.orch("doctor", "--notify-test", env=hook)
        ((headers, body),) = received
        gone = {"SLACK_WEBHOOK": f"http://{address}/gone"}
        assert "404" in desk.orch("doctor", "--notify-test", env=gone, check=1).stdout
    assert headers["Content-Type"] == "application/json"
    assert "this is a test" in json.loads(body)["text"]
