"""`packages`, on both backends."""

import pytest

from tests.support.wheels import make_bare, write_uv_wheel, write_wheel

SHOW = "import sys, tiny, dep; print('has', tiny.VERSION, dep.VERSION, sys.prefix)"


@pytest.mark.slow
def test_the_environment_reaches_install_the_job_exec_and_a_sync(desk, backend, shared, await_end):
    hosts = [desk.login] if backend == "slurm" else list(desk.hosts.values())
    for host in hosts:
        make_bare(host, "~/shared")
    write_uv_wheel(shared)
    write_wheel(shared, "dep", "5")
    write_wheel(shared, "pip", "77", command="pip")
    for version in ("1", "2"):
        write_wheel(shared, "tiny", version, ["dep"], command="tiny-tool")
    desk.write("requirements.txt", "-r more/pins.txt\n")
    desk.write("more/pins.txt", "tiny==1\n")
    desk.write("show.py", f"{SHOW}\nsys.exit(tiny.VERSION == '1')\n")
    job = {"command": "python show.py", "install": "tiny-tool; pip", "tensorboard": False}
    desk.inventory({**job, "roles": {"worker": {"count": 2, "gpus": 0}}})

    done = desk.orch("deploy", "--packages", "requirements.txt", "--follow", check=1, timeout=150)
    assert "tiny-tool 1" in done.stdout + done.stderr
    assert "pip 77" in done.stdout + done.stderr
    assert "has 1 5" in done.stdout
    await_end()
    run = desk.status(check=None)["run"]
    assert "tiny-tool 1" in desk.orch("exec", "--run", run, "--", "tiny-tool").stdout

    desk.write("more/pins.txt", "tiny==3\n")
    assert "tiny==3" in desk.orch("resume", "--sync", check=1).stderr
    assert "tiny-tool 1" in desk.orch("exec", "--run", run, "--", "tiny-tool").stdout

    desk.write("more/pins.txt", "tiny==2\n")
    desk.orch("resume", "--sync", timeout=150)
    desk.orch("wait", timeout=150)
    assert desk.orch("logs").stdout.count("has 2 5") == 2
    await_end()
    desk.orch("clean", "--yes")
    assert not [path for host in hosts for path in host.home.glob(".orchestrator/env*/*-0")]
