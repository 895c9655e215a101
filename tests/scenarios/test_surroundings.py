"""The umask, limits, locale, imports, git and terminal that a job finds on either backend."""

import json
import shutil
import stat
import subprocess

import pytest

from tests.support.jobs import await_log, job
from tests.support.wait import until

IDENTITY = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
TRAIN = """\
import json, logging, os, resource, subprocess, yaml, helper

def git(*words):
    return subprocess.check_output(["git", *words], text=True).strip()

subprocess.run(["git", "log", "--format=%s" + "%n" * 200], check=True)  # It would be paged.
seen = [
    git("describe", "--tags", "--dirty"), git("rev-parse", "HEAD"), git("status", "-s"),
    resource.getrlimit(resource.RLIMIT_NOFILE)[0], hasattr(yaml, "safe_load"),
    os.environb[b"WORD"].hex(), "λόγος.txt".encode() in os.listdir(b"."),
    os.environ.get("LC_CTYPE"),
]
open("out.txt", "w").close()
with open(os.path.expanduser("~/shared/" + os.environ["TRIAL"]), "w") as file:
    json.dump(seen, file)
"""


def write_bashrc(desk, backend, text):
    for host in [desk.login] if backend == "slurm" else desk.hosts.values():
        host.write(".bashrc", text)


def latin_1(folder):
    """Lines for the top of a .bashrc that choose a Latin-1 locale, or none if it cannot be made."""
    argv = ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", folder / "latin1"]
    if not shutil.which("localedef") or subprocess.run(argv, capture_output=True).returncode:
        pytest.skip("needs the sources of locales")
    return "export LOCPATH=~/shared LANG=latin1\n"


def test_trials_have_the_users_umask_limits_locale_imports_and_git(
    desk, backend, shared, await_end
):
    prompt = "[[ $- == *i* ]] || return\numask 002; ulimit -Sn 777; export PAGER='less -+F'\n"
    write_bashrc(desk, backend, latin_1(shared) + prompt)
    for name in "src/__init__.py", "src/logging.py", "src/yaml.py", "src/helper.py", "λόγος.txt":
        desk.write(name, "")
    desk.write("train.py", TRAIN)
    desk.write(".gitignore", "__pycache__\n")
    env = {"WORD": "λόγος", "TRIAL": "{trial}"}
    desk.inventory(job("python train.py {n}", workers=1, env=env, matrix={"n": [1, 2]}, parallel=1))
    for words in ["init"], ["add", "."], ["commit", "-m", "first"], ["tag", "v1.0"]:
        desk.run("git", *IDENTITY, *words)
    desk.orch("deploy")
    await_end()
    desk.orch("wait")

    commit = desk.run("git", "rev-parse", "HEAD").stdout.strip()
    for trial in "t0", "t1":
        expected = ["v1.0", commit, "", 777, True, "λόγος".encode().hex(), True, None]
        assert json.loads((shared / trial).read_text()) == expected
        assert stat.S_IMODE((shared / trial).stat().st_mode) == 0o664
    for host in [desk.login] if backend == "slurm" else desk.hosts.values():
        ours = [host.home / ".orchestrator", *host.home.glob(".orchestrator/*")]
        assert [path for path in ours if path.exists() and path.stat().st_mode & 0o077] == []
    desk.orch("pull")
    assert [path.name for path in desk.project.glob("pulled/**/workdir/*/*")] == ["out.txt"] * 2


@pytest.mark.slow
def test_question_is_shown_or_ends_where_nobody_could_answer(desk, backend, await_end):
    desk.write("ask.py", "import getpass; getpass.getpass('Pick 1, 2 or 3: ')")
    desk.inventory(job("python ask.py", workers=1))
    if backend == "slurm":
        desk.orch("deploy", check=None)
        await_end()
        assert "EOFError" in desk.orch("logs").stdout
        return
    roles = {
        "worker": {},
        "editor": {"command": "python -c 'import readline; input(\"(Pdb) \")'"},
        "sleeper": {"command": "printf 'Working... '; sleep 600"},
    }
    desk.inventory(job("python ask.py", roles=roles))
    status = desk.json("deploy")
    await_log(desk, status, "sleeper-0", "Working")
    until(lambda: all((each["quiet"] or 0) > 1.5 for each in desk.status()["processes"]), 60)
    until(lambda: sum(each["waits_for_input"] for each in desk.status()["processes"]) == 2, 60)
    assert not desk.process("sleeper-0")["waits_for_input"]
    note = 'w-0 waits for input at "Pick 1, 2 or 3:": `orch attach w-0'
    assert note in desk.orch("status").stdout
    assert note in desk.orch("wait", "--timeout", "4", check=1).stderr
    desk.on_terminal("logs", "-f").expect(note)
