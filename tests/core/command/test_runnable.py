"""The check ahead of a command, run by real bash."""

import os
import subprocess
import sys

import pytest

from orchestrator.core import diagnosis
from orchestrator.core.command import runnable
from orchestrator.core.command.process import Layer, Process
from orchestrator.core.command.script import STARTED_FD, script
from orchestrator.core.model.report import Report, State

FILES = {"ok.py": "", "plain.sh": ":", "sub/inner.py": "", "sub/tool": "#!/bin/sh", "it's.py": ""}


@pytest.fixture
def run(tmp_path):
    """Returns what the script told its wrapper, and its exit code and errors."""
    (tmp_path / "sub").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "sub/tool").chmod(0o700)

    def run(command, setup):
        process = Process("w-0", command, str(tmp_path), [Layer({}, f"set -eu; {setup}")])
        (tmp_path / "cmd.sh").write_text(script(process))
        env = {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}", STARTED_FD: "7"}
        line = ["bash", "-c", "bash cmd.sh 7>told"]
        done = subprocess.run(line, cwd=tmp_path, env=env, capture_output=True, text=True)
        return (tmp_path / "told").read_text().strip(), done.returncode, done.stderr.strip()

    return run


@pytest.mark.parametrize(
    ("command", "setup", "cause"),
    [
        (["nope"], "", "missing program nope"),
        (["./nope.sh"], "", "missing file ./nope.sh"),
        (["./plain.sh"], "", "not executable"),
        (["bash", "-e", "nope.sh"], "", "missing file nope.sh"),
        (["python3", "-u", "-W", "ignore", "no pe.py", "ok.py"], "", "missing file no pe.py"),
        (["python", "-m", "nope.train"], "", "missing module nope"),
        (["env", "A=b", "python", "nope.py"], "", "missing file nope.py"),
        (["python", "ok.py"], "cd sub", "missing file ok.py"),
        ("A=b python nope.py --lr $((1)) 2>&1 | tee log", "", "missing file nope.py"),
        ("cd sub && python ok.py", "", "missing file ok.py"),
        ("cd nope && python ok.py", "", "missing file nope"),
        ('python \\\n "$S"', "S='$(touch x)'", "missing file $(touch x)"),
        ("torchrun --nnodes 1 nope.py", "torchrun() { :; }", "missing file nope.py"),
    ],
)
def test_what_is_missing_is_refused_with_its_cause(run, command, setup, cause):
    told, code, errors = run(command, setup)
    assert told == runnable.REFUSED
    report = Report("w-0", 0, State.FAILED, exit_code=code, excerpt=errors)
    assert code and diagnosis.cause(report).name == cause


@pytest.mark.parametrize(
    ("command", "setup"),
    [
        (["python", "it's.py", "nope.py"], ""),
        (["python", "-c", "pass", "nope.py"], ""),
        (["python", "-uc", "pass"], ""),
        (["python", "-m", "ok"], ""),
        (["python", "-m", "json.tool", "-h"], ""),
        (["python", "inner.py"], "cd sub"),
        (["python", "made.py"], "touch made.py"),
        (["python", "/only/in/a/container.py"], "python() { :; }"),
        (["tool"], "PATH=$PWD/sub:$PATH"),
        (["bash", "tool"], "PATH=$PWD/sub:$PATH"),
        (["bash", "-c", ":"], ""),
        (["env", "A=b c", "true"], ""),
        (["own"], "own() { :; }"),
        ("PATH=sub tool", ""),
        ("cd sub && ./tool", ""),
        ("python nope.py || true", ""),
        ("touch late.py && python late.py", ""),
        ("f () (true) && f", ""),
        ("python o*.py", ""),
        ("python $FLAGS", "FLAGS='-u ok.py'"),
        ("time python 2>/dev/null ok.py", ""),
    ],
)
def test_what_would_run_is_let_through(run, command, setup):
    assert run(command, setup)[:2] == ("", 0)
