"""Hosts and desks that are not like the other tests' ones."""

import sys

import pytest

from tests.support.desk import patched_orch
from tests.support.jobs import job

SERVE = """\
import socket, sys
socket.create_server(("0.0.0.0", int(sys.argv[1]))).accept()[0].close()
"""


def test_a_local_host_on_macos_says_that_hosts_need_linux(local_desk):
    local_desk.inventory(job())
    on_macos = "import orchestrator.transport.local as l, types\n"
    on_macos += "l.sys = types.SimpleNamespace(platform='darwin')"

    said = local_desk.run(*patched_orch(on_macos), "deploy", check=1).stderr

    assert "hosts need Linux" in said and "`orch deploy --hosts NAME`" in said


@pytest.mark.slow
def test_a_server_on_ipv4_is_reached_though_ssh_came_by_ipv6(lab):
    desk = lab()
    for number, host in enumerate(desk.hosts.values(), 1):
        host.root(f"ip address add fd00::{number}/64 dev eth0 nodad")
    desk.run("ip", "address", "add", "fd00::99/64", "dev", "eth0", "nodad")
    config = desk.home / ".ssh/config"
    by_ipv6 = "Host gpu1\n HostName fd00::1\nHost gpu2\n HostName fd00::2\n"
    config.write_text(f"{by_ipv6}Host *\n StrictHostKeyChecking accept-new\n{config.read_text()}")
    desk.write("serve.py", SERVE)
    dial = "echo >/dev/tcp/{ps_address}/{ps_port} && echo reached {ps_address}"
    roles = {
        "ps": {"command": "python3 serve.py {port}; sleep 600", "ready": "port", "hosts": ["gpu1"]},
        "worker": {"command": dial, "after": "ps", "hosts": ["gpu2"], "count": 1},
    }
    desk.inventory(job(roles=roles))

    assert "fd00::1" in desk.run("ssh", "gpu1", "printenv", "SSH_CONNECTION").stdout
    assert "reached 10.213.1.1" in desk.orch("deploy", "--follow").stdout


@pytest.mark.slow
def test_deploy_and_doctor_warn_of_a_home_that_needs_a_ticket(local_desk):
    python = local_desk.bin / "kerberised-python"
    mounts = local_desk.write("mounts", f"nas:/ {local_desk.home} nfs4 rw,sec=krb5 0 0\n")
    python.write_text(
        f"#!{sys.executable}\n"
        "import builtins, sys\n"
        f"swap, real = {{'/proc/self/mounts': '{mounts}'}}, open\n"
        "builtins.open = lambda path, *a, **k: real(swap.get(path, path), *a, **k)\n"
        "exec(sys.argv[-1], {})\n"
    )
    python.chmod(0o755)
    local_desk.inventory(job("true"), defaults={"python": str(python)})

    for verb in ("doctor", "deploy"):
        done = local_desk.orch(verb, check=None)
        assert (
            "Kerberised NFS" in done.stdout + done.stderr and "krenew" in done.stdout + done.stderr
        )
