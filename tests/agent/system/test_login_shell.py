"""Whatever the user's login shell and rc files do."""

import shutil

import pytest

from tests.support.jobs import await_end, job, log_of

BASHRC = """\
echo "Welcome"; echo "Quota is low" >&2
case $- in *i*) ;; *) return ;; esac
export CUDA_VISIBLE_DEVICES=7
cd() { builtin cd "$@" && echo "now in $PWD"; }
shopt -s extglob
complete_something() { case $1 in +([0-9])) ;; esac; }
conda() {
  if [ "$2" = x ]; then export CONDA_DEFAULT_ENV=x; return; fi
  echo "EnvironmentNameNotFound: Could not find conda environment: $2" >&2; return 1
}
"""
REPORT = 'echo "$CONDA_DEFAULT_ENV [$CUDA_VISIBLE_DEVICES]"'


def test_setup_has_what_an_interactive_bashrc_defines(desk):
    for host in desk.hosts.values():
        host.write(".bashrc", BASHRC)
    (desk.hosts["gpu2"].home / ".bash_profile").unlink()  # so no login reads its .bashrc
    desk.inventory(job(REPORT, setup="conda activate x"))
    status = desk.json("deploy", "--follow")
    assert [log_of(desk, status, name) for name in ("w-0", "w-1")] == ["x [7]\n"] * 2

    desk.inventory(job(), hosts={"gpu2": {"setup": "conda activate y\necho done"}})
    failed = desk.orch("deploy", check=1)
    assert "Could not find conda environment: y" in failed.stdout + failed.stderr
    await_end(desk)


def test_bashrc_that_starts_another_shell_is_read_and_one_that_exits_is_named(desk):
    desk.hosts["gpu1"].write(".bashrc", f"{BASHRC}set -euC\nexec sh\n")
    desk.hosts["gpu2"].write(".bashrc", "case $- in *i*) exit ;; esac\n")
    desk.inventory(job(f"exec {REPORT}"), hosts={"gpu1": {"setup": "conda activate x"}})
    done = desk.orch("deploy", "--follow")
    assert "w-0  | x [7]" in done.stdout
    assert [f"{name}: an interactive" in done.stderr for name in desk.hosts] == [False, True]


@pytest.mark.skipif(not all(map(shutil.which, ["zsh", "tcsh"])), reason="needs zsh and tcsh")
def test_talkative_zsh_and_tcsh_logins(desk, ssh_terminal):
    for shell, rc in ("zsh", ".zshenv"), ("tcsh", ".tcshrc"):
        command = f'env SHELL={shutil.which(shell)} {shell} -c "$SSH_ORIGINAL_COMMAND"'
        login_shell = f"ForceCommand cd; exec {command}"
        desk.add_ssh_host(shell, [login_shell]).write(rc, "printf 'Welcome, and no newline'\n")
    desk.inventory(job("[[ {host} ]] && echo $((6 * 7)); read"))
    desk.orch("deploy", "--hosts", "zsh,tcsh")
    for name in "w-0", "w-1":
        terminal = desk.on_terminal("attach", name)
        terminal.expect("42")
        terminal.type("\r")
        assert terminal.wait() == 0
    assert desk.orch("logs", "--grep", ".").stdout == "w-0  | 42\nw-1  | 42\n"
    desk.orch("wait")
