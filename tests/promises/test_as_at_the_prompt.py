"""A job finds what its user finds who logs in, goes to the project and types the command."""

import json
import re
import shutil
from fnmatch import fnmatchcase

import pytest

from tests.support import shells
from tests.support.jobs import job
from tests.support.pythons import CHECKOUT
from tests.support.wait import until

PROBE = """\
import importlib.util, json, locale, os, resource, signal, subprocess, sys

def git(*words):
    return subprocess.run(["git", *words], capture_output=True, text=True).stdout

def origin(name):
    spec = importlib.util.find_spec(name)
    return spec and os.path.relpath(spec.origin) if name == "helper" else spec and spec.origin

limits = [name for name in dir(resource) if name.startswith("RLIMIT_")]
seen = {
    **os.environ,
    "umask": os.umask(0),
    "limits": {name: resource.getrlimit(getattr(resource, name)) for name in limits},
    "ids": [os.getuid(), os.getgid(), os.getgroups(), os.nice(0)],
    "python": [sys.executable, sys.path[1:], sys.getfilesystemencoding()],
    "locale": locale.setlocale(locale.LC_ALL, ""),
    "imports": [origin(name) for name in ("logging", "yaml", "helper")],
    "terminals": [os.isatty(fd) for fd in (0, 1, 2)],
    "ignored": [number for number in range(1, 32) if signal.getsignal(number) == signal.SIG_IGN],
    "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
    "descriptors": sorted(os.listdir("/proc/self/fd")),
    "files": sorted(os.listdir()),
    "git": [git("rev-parse", "HEAD"), git("describe", "--tags", "--dirty"), git("status", "-sb")],
}
with open(sys.argv[1] + ".tmp", "w") as file:
    json.dump(seen, file)
os.rename(sys.argv[1] + ".tmp", sys.argv[1])
"""
# Each sets its variables only at a real prompt, and tests for that as rc files do.
POSIX = """\
[[ $- == *i* && -t 0 && -t 1 && $TERM != dumb && -n $SSH_TTY && -n $PS1 ]] || return
export PATH=@VENV@/bin:$PATH HF_HOME="$HOME/a cache" PAGER=less
umask 027; ulimit -Sn 777; ulimit -Sl 32
precmd() { export FROM_HOOK=1; }; PROMPT_COMMAND=precmd
"""
RC = {
    "bash": POSIX,
    "zsh": POSIX,
    "tcsh": """\
if (! $?prompt || ! $?loginsh) exit
tty -s || exit
setenv PATH @VENV@/bin:$PATH; setenv HF_HOME "$HOME/a cache"
umask 027; limit descriptors 777; limit memorylocked 32
""",
    "fish": """\
if status is-interactive; and status is-login; and isatty stdin
  set -gx PATH @VENV@/bin $PATH; set -gx HF_HOME "$HOME/a cache"
  umask 027; ulimit -Sn 777; ulimit -Sl 32
  function hook --on-event fish_prompt; set -gx FROM_HOOK 1; end
end
""",
}
IDENTITY = ["-c", "user.name=test", "-c", "user.email=test@localhost"]


def documented_differences():
    """The names in the first column of the table that lists them, and of the variables'."""
    page = (CHECKOUT / "docs/environment.md").read_text()
    sections = re.findall(r"(?ms)^#+ (?:Differences from a prompt|Variables)$(.*?)^#", page)
    cells = re.findall(r"(?m)^\| (.*?) \|", "".join(sections))
    return re.findall(r"`([\w*]+)`", " ".join(cells))


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(name, marks=pytest.mark.slow) for name in list(RC)[1:])]
)
def test_probe_sees_the_same_by_hand_and_under_deploy(desk, ssh_terminal, shell):
    host = shells.add_host(desk, shell, RC[shell])
    for name in "helper.py", "src/__init__.py", "src/logging.py", "src/yaml.py":
        desk.write(name, "")
    desk.write("probe.py", PROBE)
    desk.inventory(job("python probe.py ~/deployed", workers=1))
    for words in ["init"], ["add", "."], ["commit", "-m", "first"], ["tag", "v1.0"]:
        desk.run("git", *IDENTITY, *words)
    desk.write("helper.py", "edited = True\n")
    shutil.copytree(desk.project, host.home / "project")

    terminal = desk.on_terminal(shell, program=["ssh"])
    terminal.type("cd project\rpython probe.py ~/by-hand\r")
    until(lambda: (terminal.shown, (host.home / "by-hand").exists())[1], 60)
    terminal.type("exit\r")
    terminal.wait()
    desk.orch("deploy", "--hosts", shell, "--follow")

    by_hand, deployed = (json.loads((host.home / n).read_text()) for n in ("by-hand", "deployed"))
    assert (by_hand["umask"], by_hand["limits"]["RLIMIT_NOFILE"][0]) == (0o027, 777)
    assert by_hand["git"][1] == "v1.0-dirty\n" and "HF_HOME" in by_hand
    listed = documented_differences()
    unlisted = {
        name: (by_hand.get(name), deployed.get(name))
        for name in {*by_hand, *deployed}
        if by_hand.get(name) != deployed.get(name)
        and not any(fnmatchcase(name, pattern) for pattern in listed)
    }
    assert not unlisted, json.dumps(unlisted)
