import socket
import subprocess
import threading
from types import SimpleNamespace

import paramiko
import pytest

from orchestrator.transport.failures import LoginRejected
from tests.support.wait import until
from tests.transport.rig import User, carrier, echoes, failed_logins


def lock(path, passphrase):
    subprocess.run(["ssh-keygen", "-qp", "-a1", "-N", passphrase, "-f", path], check=True)


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_kinds_of_key(rig, kind, monkeypatch):
    path, public = rig.key("key", kind)
    server = rig.server()
    server.authorize(public)
    filed = rig.host("filed", server, IdentityFile=path)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(rig.agent(path)))
    held = rig.host("held", server, IdentityFile="none", IdentityAgent=None)
    assert [carrier(pipe) for pipe in rig.pipes([filed, held])] == ["fabric"] * 2
    subprocess.run(["ssh-keygen", "-qp", "-mPEM", "-N", "", "-f", path], check=True)
    path.with_suffix(".pub").unlink()
    assert carrier(rig.pipe(filed)) == "fabric"


@pytest.mark.parametrize("only", ["yes", "no"])
def test_the_named_key_goes_before_the_agents_others(rig, monkeypatch, only):
    wrong = [rig.key(f"wrong{n}")[0] for n in range(7)]
    monkeypatch.setenv("SSH_AUTH_SOCK", str(rig.agent(*wrong, rig.client.key)))
    rig.client.key.unlink()
    host = rig.host("box", rig.server("MaxAuthTries 1"), IdentityAgent=None, IdentitiesOnly=only)
    assert carrier(rig.pipe(host)) == "fabric"


def test_identities_only_keeps_the_agents_key_back(rig, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(rig.agent(rig.client.key)))
    options = {"IdentityAgent": None, "IdentityFile": rig.key("wrong")[0]}
    assert "wrong: rejected" in rig.refusal(rig.host("a", IdentitiesOnly="yes", **options)).message
    assert rig.reaches(rig.host("b", **options))


@pytest.mark.parametrize("answers", [["sesame"], ["typo", "sesame"]])
def test_one_passphrase_prompt_for_all_hosts(rig, answers):
    lock(rig.client.key, "sesame")
    server = rig.server()
    hosts = [rig.host(f"gpu{n}", server, k) for n, k in enumerate(["fabric", "openssh"] * 2)]
    user = User(*answers)
    connector = rig.connector(user)
    assert rig.reaches(*hosts, connector=connector)
    assert rig.reaches(*hosts[:2], connector=connector)
    assert len(user.questions) == len(answers)


def test_three_wrong_passphrases_end_the_asking(rig):
    lock(rig.client.key, "sesame")
    server = rig.server()
    user = User("a", "b", "c")
    error = rig.refusal(*(rig.host(f"gpu{n}", server) for n in range(3)), user=user)
    assert "no right passphrase" in error.message
    assert len(user.questions) == 3


def test_no_passphrase_is_asked_for_a_key_that_the_server_rejects(rig):
    unwanted, _ = rig.key("unwanted")
    lock(unwanted, "sesame")
    rig.client.config.write_text(f"IdentityFile {unwanted}\n")
    assert rig.reaches(rig.host("box"), user=User())


def test_refusal_gives_each_keys_outcome(rig):
    server = rig.server()
    (locked, first), (exposed, second) = rig.key("locked"), rig.key("exposed")
    lock(locked, "sesame")
    exposed.chmod(0o644)
    server.authorize(f"{first}\n{second}")
    rig.client.config.write_text(f"IdentityFile {locked}\nIdentityFile {exposed}\n")
    message = rig.refusal(rig.host("box", server, authorized=False)).message
    assert message.startswith(f"box: {server.user}@127.0.0.1 port {server.port} refused")
    assert f"{locked}: needs its passphrase" in message
    assert f"{exposed}: ignored, as others can read it" in message
    assert f"{rig.client.key}: rejected" in message


def test_a_banner_that_speaks_of_time_outs_does_not_hide_a_refusal(rig):
    banner = rig.folder / "banner"
    banner.write_text("Idle sessions are timed out after 30 minutes.\n")
    host = rig.host("box", rig.server(f"Banner {banner}"), "openssh", authorized=False)
    assert "Permission denied" in rig.refusal(host).message


def test_rejected_login_has_its_own_type_and_is_tried_once(rig, transport):
    server = rig.server()
    host = rig.host("box", server, transport, authorized=False)
    assert isinstance(rig.refusal(host), LoginRejected)
    assert until(lambda: failed_logins(server)) == 1


def test_too_many_keys(rig):
    agent = rig.agent(*(rig.key(f"wrong{n}")[0] for n in range(3)))
    host = rig.host("box", rig.server("MaxAuthTries 2"), IdentityAgent=agent)
    assert "Too many authentication failures" in rig.refusal(host).message


def test_user_certificate(rig):
    authority, _ = rig.key("authority")
    server = rig.server(f"TrustedUserCAKeys {authority}.pub")
    sign = ["ssh-keygen", "-qs", authority, "-I", "me", "-n", server.user, f"{rig.client.key}.pub"]
    subprocess.run(sign, check=True)
    assert rig.reaches(rig.host("box", server, authorized=False))


def test_server_that_wants_two_keys(rig):
    server = rig.server("AuthenticationMethods publickey,publickey")
    host = rig.host("box", server)
    assert "a second factor is needed" in rig.refusal(host).message
    path, public = rig.key("second")
    server.authorize(public)
    rig.client.config.write_text(f"IdentityFile {path}\n{rig.client.config.read_text()}")
    assert echoes(rig.pipe(host))


class CodeServer(paramiko.ServerInterface):
    """sshd cannot ask for a one-time code without root and PAM."""

    def get_allowed_auths(self, username):
        return "keyboard-interactive"

    def check_auth_interactive(self, username, submethods):
        return paramiko.InteractiveQuery("", "", ("Code: ", False))

    def check_auth_interactive_response(self, responses):
        return paramiko.AUTH_SUCCESSFUL if responses == ["123"] else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED


def test_one_time_code_is_asked_for_on_a_terminal_only(rig):
    path, public = rig.key("host_key")
    listener = rig.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))

    def serve():
        for _ in range(3):
            session = rig.cleanup.enter_context(paramiko.Transport(listener.accept()[0]))
            session.add_server_key(paramiko.Ed25519Key(filename=str(path)))
            session.start_server(threading.Event(), CodeServer())

    threading.Thread(target=serve, daemon=True).start()
    port = listener.getsockname()[1]
    server = SimpleNamespace(address="127.0.0.1", port=port, user="me", public_key=public)
    host = rig.host("box", server, authorized=False)
    assert "ControlMaster" in rig.refusal(host).hint
    user = User("123")
    assert carrier(rig.pipe(host, user=user)) == "openssh"
    assert user.questions[0].endswith("Code: ")
