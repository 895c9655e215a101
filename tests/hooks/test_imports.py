"""The hook that points editable installs at a run's copy, under a real Python."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support.pythons import CHECKOUT

REPORT = "import sys; print(*(__import__(name).WHERE for name in sys.argv[1:]))"
BUILD = "from setuptools import build_meta; build_meta.build_editable('../wheel')"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def project(folder, where, name="my-lib", inner="src"):
    write(folder / "pyproject.toml", f'[project]\nname = "{name}"\nversion = "1"\n')
    for module in "mylib/__init__.py", "corpora.py":
        write(folder / inner / module, f"WHERE = {where!r}")
    return folder


@pytest.fixture
def site(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    return tmp_path / f"venv/lib/python{sysconfig.get_python_version()}/site-packages"


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "root/runs"


@pytest.fixture
def origins(tmp_path, site):
    write(
        tmp_path / "hook/sitecustomize.py", (CHECKOUT / "orchestrator/hooks/imports.py").read_text()
    )

    def origins(copy, *names):
        env = {"PYTHONPATH": f"{tmp_path}/hook", "ORCH_COPY": str(copy), "PATH": os.defpath}
        argv = [tmp_path / "venv/bin/python", "-c", REPORT, *names]
        done = subprocess.run(argv, env=env, cwd="/", capture_output=True, text=True)
        assert done.stderr == ""
        return done.stdout.split()

    return origins


def test_editable_install_leads_to_this_copy_and_hides_no_library(site, runs, origins, tmp_path):
    copy = project(runs / "new/copies/t0/code", "new")
    write(site / "corpora.py", "WHERE = 'library'")
    for old in project(runs / "old/code", "old"), project(tmp_path / "checkout", "old"):
        write(site / "editable.pth", f"{old}/src\n")
        assert origins(copy, "mylib", "corpora") == ["new", "library"]
        shutil.rmtree(old)
        assert origins(copy, "mylib", "corpora") == ["new", "library"]


def test_editable_install_of_another_project_is_left_alone(site, runs, origins, tmp_path):
    copy = project(runs / "new/code", "new")
    for folder in runs / "other/code", tmp_path / "other":
        write(site / "editable.pth", f"{project(folder, 'other', name='other')}/src\n")
        assert origins(copy, "corpora") == ["other"]


def test_without_a_project_file_only_a_runs_copy_counts_as_older(site, runs, origins, tmp_path):
    write(runs / "new/code/lib/corpora.py", "WHERE = 'new'")
    for folder, expected in (runs / "old/code", "new"), (tmp_path / "other", "elsewhere"):
        write(folder / "lib/corpora.py", "WHERE = 'elsewhere'")
        write(site / "editable.pth", f"{folder}/lib\n")
        assert origins(runs / "new/code", "corpora") == [expected]


def test_finder_that_setuptools_installs_leads_to_this_copy(site, runs, origins):
    copy = project(runs / "new/code", "new", inner=".")
    old = project(runs / "old/code", "old", inner=".")
    subprocess.run([sys.executable, "-c", BUILD], cwd=old, check=True, capture_output=True)
    shutil.unpack_archive(next(runs.glob("old/wheel/*.whl")), site, "zip")
    assert list(site.glob("__editable__*finder.py"))
    assert origins(copy, "mylib") == ["new"]


def test_plain_install_counts_only_in_the_run_that_made_it(site, runs, origins):
    write(site / "mylib/__init__.py", "WHERE = 'installed'")
    write(site / "my_lib-1.dist-info/RECORD", "mylib/__init__.py,,\n")
    write(site / "my_lib-1.dist-info/direct_url.json", f'{{"url": "file://{runs}/old/code"}}')
    assert origins(project(runs / "old/code", "old"), "mylib") == ["installed"]
    assert origins(project(runs / "new/code", "new"), "mylib") == ["new"]
