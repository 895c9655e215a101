"""The product as a user installs it. Its dependencies are downloaded, hence the marker."""

import os
import re
import shutil
import sys

import pytest

from tests.support.hosts import finish
from tests.support.jobs import job
from tests.support.pythons import CHECKOUT
from tests.support.sshd import free_port
from tests.support.wait import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def from_wheel(source, pip):
    finish([*pip, "wheel", "--no-deps", "-w", source, source], timeout=400)
    return next(source.glob("*.whl"))


def from_git(source, pip):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        finish(["git", "-C", source, *words], env={"PATH": os.environ["PATH"]})
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [from_wheel, from_git])
def test_installed_it_works(desk, tmp_path, online, package):
    source, venv, project = tmp_path / "source", tmp_path / "venv", tmp_path / "mine"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(CHECKOUT / "orchestrator", source / "orchestrator", ignore=ignore)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    finish([sys.executable, "-m", "venv", "--without-pip", venv])
    pip = [*online, sys.executable, "-m", "pip"]
    install = ["--python", venv / "bin/python", "install", "--no-compile"]
    finish([*pip, *install, package(source, pip)], timeout=400)
    shutil.rmtree(source)
    (installed,) = venv.glob("lib/*/site-packages/orchestrator")
    assert (installed / "py.typed").exists()
    assert os.access(installed / "transport/askpass.sh", os.X_OK)

    def there(program, *words, **options):
        env = {"PATH": f"{desk.bin}:{venv}/bin:/usr/bin:/bin", "PYTHONPATH": None}
        return desk.run(venv / "bin" / program, *words, cwd=project, env=env, **options)

    project.mkdir()
    (project / "train.py").write_text("import time\nprint('training')\ntime.sleep(600)\n")
    there("orch", "init", "--hosts", "gpu1,gpu2")
    try:
        there("inv", "deploy", "--workers", "2")
        until(lambda: there("inv", "logs", "w-1").stdout == "training\n")
    finally:
        killed = there("inv", "kill")
    assert "nothing is left" in killed.stdout
    assert "pip install tensorboard" in there("inv", "tensorboard", check=1).stderr
    assert "RUN " in there("orch", "runs").stdout


def test_the_oldest_versions_that_are_allowed_work_without_a_warning(desk, tmp_path, online):
    project = (CHECKOUT / "pyproject.toml").read_text().partition("[project.scripts]")[0]
    floors = [f"{name}=={floor}" for name, floor in re.findall(r'"([\w-]+)>=([\d.]+)', project)]
    assert any(each.startswith("tensorboard==") for each in floors)
    venv = tmp_path / "venv"
    finish([sys.executable, "-m", "venv", "--without-pip", venv])
    pip = [*online, sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    finish([*pip, "install", "--no-compile", *floors], timeout=600)
    env = {"PATH": f"{desk.bin}:{venv}/bin:/usr/bin:/bin", "PYTHONPATH": CHECKOUT}
    orch = [venv / "bin/python", "-m", "orchestrator"]
    desk.inventory(job("echo training; sleep 600"))

    for words in (["deploy"], ["status"], ["logs"], ["--help"]):
        assert "Warning" not in desk.run(*orch, *words, env=env).stderr
    assert "Warning" not in desk.run(venv / "bin/inv", "status", env=env).stderr
    port = free_port()
    viewer = desk.spawn("tensorboard", "--port", port, program=orch, env=env)
    assert f":{port}" in viewer.stdout.readline(), viewer.stderr.read()
    viewer.terminate()
    assert "nothing is left" in desk.run(*orch, "kill", env=env).stdout
