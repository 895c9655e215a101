"""The fixtures themselves: other tests are only as good as these."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.desk import Desk
from tests.support.hosts import finish
from tests.support.pythons import CHECKOUT
from tests.support.sshd import find_program
from tests.support.wait import until

LOGIN_PREFIX = "bash -lic 'python -c \"import sys, yaml; print(sys.prefix)\"'"
CARDS = "nvidia-smi --query-gpu=index,uuid,memory.used --format=csv,noheader,nounits"
HOLDERS = "nvidia-smi --query-compute-apps=gpu_uuid,pid,used_memory --format=csv,noheader,nounits"
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


def reaches(desk, name):
    return desk.run("ssh-keyscan", "-T1", "-ted25519", desk.hosts[name].address, check=None).stdout


def test_ssh_hosts_have_their_own_home_and_the_tests_python(desk):
    for host in desk.hosts.values():
        assert host.run('echo "$HOME"; pwd').stdout == f"{host.home}\n" * 2
        assert host.run(LOGIN_PREFIX).stdout == f"{sys.prefix}\n"
    assert desk.hosts["gpu1"].home != desk.hosts["gpu2"].home


def test_an_unexpected_exit_code_fails_with_the_output(local_desk):
    with pytest.raises(AssertionError, match=r"(?s)exited 3, not 0.*42"):
        local_desk.hosts["gpu1"].run("echo $((6 * 7)); exit 3")


@pytest.mark.parametrize("add_host", [Desk.add_ssh_host, Desk.add_local_host])
def test_a_daemon_with_no_environment_is_a_leak_and_is_ended(tmp_path, add_host):
    with pytest.raises(AssertionError, match="sleep 600"), Desk(tmp_path) as desk:
        desk.patience = 0.1
        host = add_host(desk, "gpu1")
        host.run("cd /; env -i setsid -f sleep 600 &>/dev/null")
        until(lambda: [p.cmdline for p in host.processes()] == ["sleep 600"])
    assert host.processes() == []


def test_a_bystander_belongs_to_one_host_and_is_no_leak(desk):
    pid = desk.hosts["gpu1"].start("sleep 600")
    until(lambda: [p.pid for p in desk.hosts["gpu1"].processes()] == [pid])
    assert desk.hosts["gpu2"].processes() == []


def test_simulated_cards(desk):
    host = desk.hosts["gpu1"]
    host.gpus.install(2)
    host.gpus.busy(1, pid=77, memory=900)
    first, second = host.gpus.uuids
    expected = f"0, {first}, 4\n1, {second}, 900\n{second}, 77, 900\n"
    assert host.run(f"{CARDS}; {HOLDERS}").stdout == expected
    host.gpus.answer("Driver/library version mismatch\n", exit_code=18)
    assert "mismatch" in host.run(CARDS, check=18).stdout
    host.gpus.hang()
    assert host.run(f"timeout 0.2 {CARDS}", check=124).stdout == ""


def test_lab_hosts_are_separate_machines(lab):
    desk = lab(gpus=1)
    gpu1, gpu2 = desk.hosts.values()
    facts = gpu1.run("id -un; hostname; getent hosts gpu1 gpu2; touch ~/mine /tmp/mine").stdout
    assert facts.split() == ["dev", "gpu1", "127.0.1.1", "gpu1"]
    assert (gpu1.home / "mine").exists()
    gpu2.run("test ! -e ~/mine -a ! -e /tmp/mine")
    assert gpu2.run(LOGIN_PREFIX, user="other").stdout == f"{sys.prefix}\n"
    assert gpu2.gpus.uuids[0] in gpu2.run(CARDS).stdout
    assert gpu1.run(f"head -c 4 </dev/tcp/{gpu2.address}/22").stdout == "SSH-"


def test_lab_hosts_run_python38(lab, python38):
    assert lab(1).hosts["gpu1"].run(f"'{python38}' -V").stdout.startswith("Python 3.8")


@pytest.mark.frameworks
def test_lab_hosts_import_the_frameworks(lab, venv_all):
    host = lab(1).hosts["gpu1"]
    host.use_venv(venv_all)
    program = "import jax, sys, tensorflow, torch; print(sys.prefix)"
    assert host.run(f"bash -lic 'python -c \"{program}\"'", timeout=150).stdout == f"{venv_all}\n"


def test_lab_hosts_reap_orphans(lab):
    host = lab(1).hosts["gpu1"]
    pid = host.start("true")
    until(lambda: host.root(f"test -e /proc/{pid}", check=None).returncode == 1)


def test_cutting_and_mending(lab):
    desk = lab(rtt_ms=2)
    desk.hosts["gpu1"].cut()
    assert not reaches(desk, "gpu1")
    assert reaches(desk, "gpu2")
    desk.cut()
    assert not reaches(desk, "gpu2")
    desk.mend()
    desk.hosts["gpu1"].mend()
    assert reaches(desk, "gpu1")


def test_a_reboot_keeps_only_the_home(lab):
    host = lab(1, home_mb=1).hosts["gpu1"]
    before = host.run(f"touch ~/kept /tmp/lost; {BOOT_ID}").stdout
    host.start("sleep 600")
    host.reboot()
    assert host.processes() == []
    assert host.run(f"test -e ~/kept -a ! -e /tmp/lost && {BOOT_ID}").stdout != before


def test_a_shared_home_can_be_filled(lab):
    gpu1, gpu2 = lab(shared_home=True, dns=True, home_mb=1).hosts.values()
    gpu1.fill_disk()
    assert "No space left" in gpu2.run("echo x > file", check=1).stderr
    gpu1.free_disk()
    gpu2.run("getent hosts gpu1 > file")
    assert (gpu1.home / "file").read_text().split() == [gpu1.address, "gpu1"]


@pytest.mark.usefixtures("lab")
def test_a_lab_ends_with_the_process_that_made_it(tmp_path):
    program = f"""
import os, pathlib
from tests.support.lab import Lab
host = Lab(pathlib.Path({str(tmp_path)!r}), 1).hosts["gpu1"]
pid = host.start("sleep 600")
print(*[p.outer_pid for p in host.processes() if p.pid == pid], flush=True)
os.kill(os.getpid(), 9)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=CHECKOUT, capture_output=True)
    assert done.returncode == -signal.SIGKILL, done.stderr
    until(lambda: not Path(f"/proc/{int(done.stdout)}").exists())


def test_make_hands_values_to_inv_as_text(local_desk):
    local_desk.write(
        "tasks.py", "import json, os, sys\nprint(json.dumps(sys.argv[1:]), flush=True)\nos._exit(0)"
    )
    text = "a b'\"; $(shell touch ran) `touch ran` $HOME #*"
    done = local_desk.make("logs", f"P={text}", f"RUN={text}", "ARGS=-n 5 --grep '$(x) y' *")
    assert json.loads(done.stdout) == [
        *["logs", text, f"--run={text}"],
        *["-n", "5", "--grep", "$(x) y", "*"],
    ]
    assert not (local_desk.project / "ran").exists()
    assert "ARGS" in local_desk.make("logs", "ARGS=it's", check=2).stderr


def test_only_a_needed_program_keeps_the_tests_from_starting(tmp_path):
    # Without apt-get on PATH, nothing can be installed.
    for name in ("uname", "id", "ls", "ssh", "sshd", "tmux", "lsof", "git", "ps", "curl"):
        (tmp_path / name).symlink_to(find_program(name))
    argv = [CHECKOUT / "scripts/system-packages", "test"]
    note = finish(argv, env={"PATH": tmp_path}).stderr
    assert "skipped" in note and "install zsh tcsh" in note

    (tmp_path / "tmux").unlink()
    assert finish(argv, check=1, env={"PATH": tmp_path}).stderr.endswith("install tmux\n")
