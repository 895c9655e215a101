"""Whatever ssh_config makes of a destination, we do too."""

import subprocess

import pytest

from orchestrator.core.model.job import Host
from orchestrator.transport.ssh_config import resolve
from tests.support.sshd import free_port
from tests.support.wait import until
from tests.transport.rig import carrier, echoes, logins, output


@pytest.mark.parametrize(
    "destination, expected",
    [
        ("me@localhost:2222", ("me", "localhost", 2222)),
        ("me@corp@localhost", ("me@corp", "localhost", 22)),
        ("me@[::1]:23", ("me", "::1", 23)),
        ("me@::1", ("me", "::1", 22)),
        ("ssh://me@127.0.0.1:24", ("me", "127.0.0.1", 24)),
    ],
)
def test_destinations(rig, destination, expected):
    route = resolve(destination)
    assert (route["user"], route["hostname"], route.port) == expected


@pytest.mark.parametrize("text", ["-oProxyCommand=false", "-V", "me@-V", "a b", "box:ssh", "a\0"])
def test_a_destination_is_never_an_option(rig, text):
    assert "is not an SSH destination" in rig.refusal(Host("box", ssh=text)).message


def test_included_file_and_match_block(rig):
    host = rig.host("gpu1")
    included = rig.folder / "conf.d"
    included.mkdir()
    block = rig.client.config.read_text().replace("Host gpu1", "Match originalhost gpu1")
    (included / "lab").write_text(block)
    rig.client.config.write_text(f"Include {included}/*\n")
    pipe = rig.pipe(host)
    assert carrier(pipe) == "fabric"
    assert echoes(pipe)


def test_option_that_a_newer_ssh_prints_as_none_is_unset(rig, monkeypatch):
    host = rig.host("box")
    newer = rig.folder / "newer" / "ssh"
    newer.parent.mkdir()
    newer.write_text(f'#!/bin/sh\n"{rig.client.ssh}" "$@" && echo revokedhostkeys none\n')
    newer.chmod(0o755)
    monkeypatch.setenv("PATH", f"{newer.parent}:{rig.client.path}")
    assert resolve("box")["revokedhostkeys"] == "none"
    assert carrier(rig.pipe(host)) == "fabric"


def test_broken_config_is_quoted(rig):
    rig.client.config.write_text("Bogus yes\n")
    assert "line 1: Bad configuration option: bogus" in rig.refusal(Host("box")).message


def test_interactive_settings_do_not_get_in_the_way(rig, transport):
    host = rig.host(
        "box",
        transport=transport,
        RemoteCommand="tmux new",
        RequestTTY="force",
        LocalForward=f"{(server := rig.server()).port} 127.0.0.1:{server.port}",
        ExitOnForwardFailure="yes",
        PermitLocalCommand="yes",
        LocalCommand="echo hello",
        ControlMaster="auto",
        ControlPath=rig.folder / "master",
        ControlPersist="5",
        Compression="yes",
    )
    assert output(rig.pipe(host, ["echo", "a"])) == b"a\n"
    assert not (rig.folder / "master").exists()


def test_variables_are_sent_only_as_configured(rig, transport, monkeypatch):
    monkeypatch.setenv("SENT_A", "1")
    monkeypatch.setenv("KEPT", "2")
    server = rig.server("AcceptEnv *")
    host = rig.host("box", server, transport, SendEnv="SENT_*", SetEnv='SET="x y=z"')
    assert output(rig.pipe(host, ["sh", "-c", "echo $SENT_A,$KEPT,$SET"])) == b"1,,x y=z\n"


@pytest.mark.parametrize("side", ["client", "server"])
def test_algorithm_that_paramiko_lacks(rig, side):
    cipher = "chacha20-poly1305@openssh.com"
    server = rig.server(*([f"Ciphers {cipher}"] if side == "server" else []))
    pipe = rig.pipe(rig.host("box", server, Ciphers=cipher if side == "client" else None))
    assert carrier(pipe) == "openssh"
    assert echoes(pipe)


def test_algorithm_that_the_user_forbids(rig):
    host = rig.host("box", rig.server("Ciphers aes128-ctr"), Ciphers="aes256-ctr")
    assert "no matching cipher" in rig.refusal(host).message


def test_proxy_command(rig):
    rig.host("bastion")
    assert rig.reaches(rig.host("box", ProxyCommand="ssh -W %h:%p bastion"))
    broken = rig.host("broken", ProxyCommand="sh -c 'echo token expired >&2'")
    assert "token expired" in rig.refusal(broken).message


def test_live_master_is_used_without_a_login(rig, tmp_path_factory):
    server = rig.server()
    path = tmp_path_factory.mktemp("m") / "s"
    host = rig.host("box", server, ControlPath=path)
    behind = rig.host("behind", ProxyJump="box")
    rig.background([rig.client.ssh, "-MN", "box"])
    until(path.exists)
    server.authorized_keys.write_text("")
    with rig.connector() as connector:
        assert rig.reaches(host, behind, connector=connector)
    assert logins(server) == 1
    subprocess.run([rig.client.ssh, "-O", "check", "box"], check=True)


def test_one_session_is_enough(rig, transport):
    host = rig.host("box", rig.server("MaxSessions 1"), transport)
    connector = rig.connector()
    assert all(map(echoes, [rig.pipe(host, connector=connector) for _ in range(2)]))


def test_name_that_does_not_resolve(rig):
    host = rig.host("box", HostName="::1", AddressFamily="inet")
    assert "the name ::1 does not resolve" in rig.refusal(host).message


def test_closed_port(rig, transport):
    port = free_port()
    message = rig.refusal(rig.host("box", transport=transport, Port=port)).message
    assert message.startswith("box: ")
    assert f"port {port}: Connection refused" in message
