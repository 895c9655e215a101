"""Choosing the ssh client costs the server no failed login, or one that is not repeated."""

import os
import subprocess

from tests.support.wait import until
from tests.transport.rig import User, carrier, failed_logins, logins


def carriers_of_three_commands(rig, host):
    return [carrier(rig.pipe(host)) for _ in range(3)]


def test_locked_key_goes_to_ssh_before_any_connection(rig):
    subprocess.run(["ssh-keygen", "-qp", "-a1", "-N", "sesame", "-f", rig.client.key], check=True)
    server = rig.server()
    assert carrier(rig.pipe(rig.host("box", server), user=User("sesame"))) == "openssh"
    assert (logins(server), failed_logins(server)) == (1, 0)


def test_another_agent_goes_to_ssh_before_any_connection(rig):
    server = rig.server()
    host = rig.host("box", server, IdentityFile="none", IdentityAgent=rig.agent(rig.client.key))
    assert carrier(rig.pipe(host)) == "openssh"
    assert (logins(server), failed_logins(server)) == (1, 0)


def test_key_that_signs_only_for_ssh_costs_one_failed_login(rig, monkeypatch):
    server = rig.server()
    host = rig.host("box", server, IdentityFile="none", IdentityAgent=None, HostKeyAlias="box")
    rig.client.known_hosts.write_text(f"box {server.public_key}\n")
    agent = rig.agent("-H", rig.client.known_hosts, "-h", "box", rig.client.key)
    monkeypatch.setenv("SSH_AUTH_SOCK", os.fspath(agent))
    assert carriers_of_three_commands(rig, host) == ["openssh"] * 3
    assert until(lambda: failed_logins(server)) == 1


def test_agent_signs_with_an_unwanted_key_only_once(rig, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(rig.agent(rig.key("unwanted")[0], rig.client.key)))
    server = rig.server()
    host = rig.host("box", server, IdentityFile="none", IdentityAgent=None)
    assert carriers_of_three_commands(rig, host) == ["fabric", "openssh", "openssh"]
    assert failed_logins(server) == 0
