"""`packages`: an environment that uv builds on each host."""

import functools
import hashlib
import http.server
import threading

import pytest
from uv import find_uv_bin

from tests.support import jobs
from tests.support.wait import until
from tests.support.wheels import make_bare, write_uv_wheel, write_wheel

SHOW = ["python", "-c", "import tiny; print('has', tiny.VERSION)"]
PROJECT = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["tiny"]\n'


@pytest.fixture
def wheelhouse(tmp_path):
    folder = tmp_path / "wheels"
    for version in ("1", "2"):
        write_wheel(folder, "tiny", version)
    return folder


def write_job(desk, **keys):
    job = {"command": SHOW, "packages": "requirements.txt", "tensorboard": False, "mode": "nohup"}
    desk.inventory({**job, **keys})


def deploy(desk, *flags, check=0):
    done = desk.orch("deploy", "--follow", *flags, check=check, timeout=150)
    return done.stdout + done.stderr


def environments(host):
    return sorted(host.home.glob(".orchestrator/environments/*-0"))


def test_a_shared_home_builds_once_and_a_failure_starts_nothing(local_desk, wheelhouse):
    desk = local_desk
    host = desk.hosts["gpu1"]
    make_bare(host, wheelhouse)
    write_job(desk, roles={"worker": {"count": "per-host"}})
    desk.write("requirements.txt", "tiny==1\n")
    output = deploy(desk)
    assert (output.count("has 1"), output.count("+ tiny==1")) == (2, 1)

    desk.write("requirements.txt", "tiny==7\n")
    output = deploy(desk, "--hosts", "gpu1", check=1)
    assert "`packages` failed" in output and "No solution found" in output
    assert len(environments(host)) == len(list(host.home.glob(".orchestrator/runs/*"))) == 1


@pytest.mark.slow
def test_a_change_and_clean_leave_a_live_run_its_environment(desk, wheelhouse):
    host = desk.hosts["gpu1"]
    make_bare(host, wheelhouse)
    write_wheel(wheelhouse, "board", "9", command="tensorboard")
    desk.write("requirements.txt", "tiny==1\nboard\n")
    write_job(desk, command="sleep 600", tensorboard={})
    done = desk.orch("deploy", "--hosts", "gpu1", "--name", "live", timeout=150)
    assert "taking uv from the desk" in done.stdout + done.stderr
    until(lambda: "tensorboard 9" in desk.orch("logs", "tb", check=None).stdout)
    live = desk.status()["run"]
    first = environments(host)

    write_job(desk)
    desk.write("requirements.txt", "tiny==2\n")
    assert "has 2" in deploy(desk, "--hosts", "gpu1")
    desk.write("train.py", "# This is no input.\n")
    assert "+ tiny" not in deploy(desk, "--hosts", "gpu1")
    desk.orch("clean", "-n")
    assert len(environments(host)) == 2
    until(lambda: desk.orch("clean", "--yes") and environments(host) == first)
    assert "has 1" in desk.orch("exec", "--run", live, "--", *SHOW).stdout


@pytest.mark.slow
def test_a_lock_is_installed_from_each_hosts_own_index_also_on_an_added_host(desk, wheelhouse):
    for wheel in [write_uv_wheel(wheelhouse), *wheelhouse.glob("tiny-*")]:
        page = wheelhouse / "simple" / wheel.name.partition("-")[0] / "index.html"
        page.parent.mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        with page.open("a") as file:
            file.write(f'<a href="../../{wheel.name}#sha256={digest}">{wheel.name}</a>\n')
    desk.write("pyproject.toml", PROJECT)
    index = f"--default-index={wheelhouse.as_uri()}/simple"
    desk.run(find_uv_bin(), "lock", index, "--resolution=lowest")
    served = wheelhouse.rename(wheelhouse.with_name("served"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/simple"
        pip = f"export PIP_CONFIG_FILE=/dev/null PIP_INDEX_URL={url}\n"
        desk.hosts["gpu1"].write(".bash_profile", pip)
        desk.hosts["gpu2"].write(".bash_profile", f"export UV_DEFAULT_INDEX={url}\n")
        write_job(desk, packages="uv.lock", command=f'python -c "{SHOW[2]}"; test -e ~/go')
        output = deploy(desk, "--hosts", "gpu1", check=1)
        assert f"taking uv from {url}" in output and "has 1" in output
        jobs.await_end(desk)
        desk.hosts["gpu2"].write("go", "")
        desk.orch("resume", "--hosts", "gpu2", timeout=150)
        desk.orch("wait")
        assert desk.process("w-0")["host"] == "gpu2" and environments(desk.hosts["gpu2"])
        assert "has 2" in deploy(desk, "--hosts", "gpu2", "--packages", "pyproject.toml")
        server.shutdown()


@pytest.mark.slow
def test_a_package_of_the_projects_own_follows_its_code(local_desk, wheelhouse):
    desk = local_desk
    make_bare(desk.hosts["gpu1"], wheelhouse)
    build = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    desk.write("pyproject.toml", f'{PROJECT}[project.scripts]\nmine = "mine:main"\n{build}')
    desk.write("requirements.txt", "-e .\n")
    desk.run(find_uv_bin(), "lock", "--no-index", "--find-links", wheelhouse)
    write_job(desk, command="env -u PYTHONPATH mine")
    for number, file in enumerate(["requirements.txt", "requirements.txt", "uv.lock"]):
        desk.write("src/mine/__init__.py", f"def main():\n    print('edition {number}')\n")
        assert f"edition {number}" in deploy(desk, "--hosts", "gpu1", "--packages", file)
