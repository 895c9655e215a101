import shutil
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from orchestrator.transport.quoting import command_line
from tests.transport.rig import output

SHELLS = [
    pytest.param(name, marks=pytest.mark.skipif(not shutil.which(name), reason=f"no {name}"))
    for name in ("sh", "bash", "zsh", "tcsh")
]


@pytest.mark.parametrize("shell", SHELLS)
@settings(max_examples=25)
@given(st.lists(st.text("a '\"\\!$`*~=^#;&|(){}%\n\té", max_size=8), min_size=1, max_size=5))
@example(["", "!!", "\\!x", "=ls", "~", "a\\\nb\n", "${1%.}"])
def test_every_shell_reads_the_same_words(shell, words):
    line = command_line(["/usr/bin/printf", "%s\\0", *words])
    done = subprocess.run([shell, "-fc", f"exec {line}"], capture_output=True, check=True)
    assert done.stdout.decode().split("\0")[:-1] == words


@pytest.mark.parametrize("shell", SHELLS[2:])
def test_talkative_login_shell(rig, transport, shell):
    # The account's own login shell may read these files too, and must not greet a second time.
    login = f'exec env GREETING=Welcome {shell} -c "$SSH_ORIGINAL_COMMAND"'
    server = rig.server(f"ForceCommand {login}")
    for name in ".tcshrc", ".zshenv":
        (server.home / name).write_text("printenv GREETING\n")
    (server.home / "say").symlink_to("/bin/echo")
    pipe = rig.pipe(rig.host("box", server, transport), ["~/say", "it's; (fine)!x"])
    assert output(pipe) == b"Welcome\nit's; (fine)!x\n"
