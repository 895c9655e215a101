"""The recipes of docs/notifications.md deliver, as they are written, to servers on loopback."""

import json

import pytest
import yaml

from tests.docs.pages import blocks
from tests.docs.servers import Http, Smtp, serve
from tests.support.jobs import await_end, job

NTFY, SLACK, MAIL = map(yaml.safe_load, blocks("docs/notifications.md", "yaml"))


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
