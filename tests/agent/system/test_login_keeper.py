"""What rc files start, ask for and define, in each kind of shell."""

import os
import shutil
import subprocess

import pytest

from orchestrator.agent.session import Session
from orchestrator.agent.system import processes
from orchestrator.agent.system.login_shell import LoginShell
from tests.support.jobs import await_end, await_log, job
from tests.support.shells import RC_FILES
from tests.support.wait import until

# Each is the form in which `conda init` sets up that shell.
CONDA = {
    "zsh": """
__activate() { eval "$(conda-hook "$1")"; }
conda() { [[ $2 != missing ]] && __activate "$2" && unset OLD && echo activated; }
cd() { false; }""",
    "fish": """
function conda; test $argv[2] != missing; or return 1
  set -gx ENV_NAME (conda-hook $argv[2] fish); set -e OLD; echo activated
end""",
    "tcsh": """
if (! $?prompt) exit
alias conda source ~/conda.csh
alias rm rm -i""",
}
CONDA_CSH = """\
if ("$2" == missing) exit 1
setenv ENV_NAME "$2:q"; unsetenv OLD; echo activated
"""
HOOK = """#!/bin/bash
if [[ $2 ]]; then echo "$1"; else printf 'export ENV_NAME=%q' "$1"; fi
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads a shell with the given rc file, as an agent does."""
    session = Session(str(tmp_path), "here")
    umask = os.umask(0o022)

    def read(shell, rc):
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("SHELL", shutil.which(shell) or pytest.skip(f"needs {shell}"))
        for name in "XDG_CONFIG_HOME", "XDG_DATA_HOME", "ZDOTDIR":
            monkeypatch.delenv(name, raising=False)
        path = tmp_path / RC_FILES[shell]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{rc}\n")
        return session.add(LoginShell(session)).login()

    yield read
    session.close()
    os.umask(umask)


@pytest.mark.parametrize("shell", CONDA)
def test_bash_calls_a_function_that_only_the_users_shell_has(read, tmp_path, shell):
    (tmp_path / "conda.csh").write_text(CONDA_CSH)
    (tmp_path / "conda-hook").write_text(HOOK)
    (tmp_path / "conda-hook").chmod(0o755)
    login = read(shell, CONDA[shell])
    lines = """set -eu; export OLD=1 KEPT=$'a\\nb'; PATH=~:$PATH
    conda activate missing || echo refused
    conda activate "it's a name"; cd /; echo "$ENV_NAME ${OLD-unset} $KEPT $(type -t rm)"
    """
    script = tmp_path / "script"
    script.write_bytes(login.as_bash() + lines.encode())
    done = subprocess.run(["bash", script], env=login.env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("refused\nactivated\nit's a name unset a\nb file\n", "")


@pytest.mark.parametrize(
    "line",
    [
        "read -p 'Update now? ' answer",
        "read -n 1 -p 'Update now? ' answer",
        "read -s -p 'Password: ' answer",
        "[[ -t 0 && -z $TMUX ]] && exec tmux new-session -A -s main",
    ],
)
def test_rc_file_that_waits_at_its_terminal_is_still_read(read, line):
    login = read("bash", f"{line}\nexport AFTER=1 GPG_TTY=$(tty)")
    assert (login.env["AFTER"], login.warning) == ("1", "")
    assert "TMUX_TMPDIR" not in login.env and "/dev/" not in login.env.get("GPG_TTY", "")


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
@pytest.mark.parametrize("start", ["exec zsh", "zsh"])
def test_shell_that_bashrc_starts_is_read_too(read, tmp_path, start):
    (tmp_path / ".zshrc").write_text("export FROM_ZSH=$FROM_BASH\n")
    login = read("bash", f"export FROM_BASH=1; umask 007; ulimit -Sn 555\n{start}")
    assert (login.env["FROM_ZSH"], login.umask) == ("1", 0o007)
    assert "-Sn 555 " in login.limits
    assert not list(tmp_path.glob(".*history"))


def test_daemons_of_rc_files_serve_the_run_and_end_with_it(desk):
    # Bash reads the start of .bashrc for a plain SSH command too, and only gpu2's returns early.
    agent = 'eval "$(ssh-agent -s)" >/dev/null\n'
    desk.hosts["gpu1"].write(".bashrc", agent)
    desk.hosts["gpu2"].write(".bashrc", f"[[ $- == *i* ]] || return\n{agent}setsid -f sleep 600\n")
    desk.inventory(job("until [ -e ~/go ]; do sleep 0.05; done; ssh-add -l; sleep 600"))
    desk.orch("exec", "--", "true")
    await_end(desk)
    status = desk.json("deploy")
    for name, host in zip(["w-0", "w-1"], desk.hosts.values(), strict=True):
        host.write("go", "")
        await_log(desk, status, name, "The agent has no identities")
    desk.orch("kill")
    await_end(desk)


def test_ssh_agent_that_was_there_before_stays(desk):
    host = desk.hosts["gpu1"]
    # The system's is setgid, which hides it from a plain user's list of the test's processes.
    shutil.copyfile(shutil.which("ssh-agent"), host.home / "ssh-agent")
    (host.home / "ssh-agent").chmod(0o755)
    pid = host.start("./ssh-agent -D -a agent")  # The whole path may be too long for a socket.
    host.sshd.stop()
    host.sshd.config = [
        f'ForceCommand cd; export SSH_AGENT_PID={pid}; eval "$SSH_ORIGINAL_COMMAND"'
    ]
    host.start_sshd()
    desk.inventory(job())
    desk.orch("exec", "--hosts", "gpu1", "--", "true")
    until(lambda: [process.pid for process in desk.processes()] == [pid])
    assert processes.find(pid) and (host.home / "agent").exists()
