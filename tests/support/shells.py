"""SSH hosts whose user has a certain login shell."""

import shutil

import pytest

from tests.support.pythons import VENV

RC_FILES = {
    "bash": ".bashrc",
    "zsh": ".zshrc",
    "tcsh": ".tcshrc",
    "fish": ".config/fish/config.fish",
}


def add_host(desk, shell, rc):
    """Add a host named after the shell, with `rc` as its rc file. Skip without that shell."""
    program = shutil.which(shell) or pytest.skip(f"needs {shell}")
    command = f'exec {program} -c "$SSH_ORIGINAL_COMMAND"'
    session = f'[ -n "$SSH_ORIGINAL_COMMAND" ] || exec {program} -l; {command}'
    host = desk.add_ssh_host(shell, [f"ForceCommand cd; export SHELL={program}; {session}"])
    host.write(RC_FILES[shell], rc.replace("@VENV@", str(VENV)))
    return host
