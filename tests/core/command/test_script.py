"""The script of one process, run by real bash."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.core.command.process import Layer, Process
from orchestrator.core.command.script import script

texts = st.text(" \t\n\r'\"\\$`*~=#;&|(){}!-aé\x01", max_size=8)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("it's a $folder")

    def run(command, setup="", env=None, **fields):
        process = Process("w-0", command, str(folder), [Layer(env or {}, setup)], **fields)
        (folder / "cmd.sh").write_bytes(script(process).encode())
        given = {"PATH": os.defpath, "OLD": "old"}
        done = subprocess.run(["bash", folder / "cmd.sh"], env=given, capture_output=True)
        return done.returncode, done.stdout.decode()

    return run


@given(texts, st.lists(texts, max_size=3))
def test_variables_and_words_arrive_exactly(run, value, words):
    report = 'printf "%s\\0" "$GIVEN" "$FIXED" "$@"'
    _, out = run(["sh", "-c", report, "sh", *words], env={"GIVEN": value}, fixed={"FIXED": value})
    assert out.split("\0")[:-1] == [value, value, *words]


@pytest.mark.parametrize(
    "setup",
    [
        "false",
        "false\ntrue",
        "no_such_program; true",
        "source missing",
        "f() { return 3; }; f; :",
        "if then",
        "echo 'open",
        "cd missing && true",
    ],
)
def test_command_does_not_run_after_a_failed_setup(run, setup):
    code, out = run("echo ran", setup)
    assert (bool(code), out) == (True, "")


@pytest.mark.parametrize(
    "setup",
    ["false || true", "source <(echo 'false; true')", "set -eu", "# only a comment", "IFS=:"],
)
def test_harmless_setups(run, setup):
    assert run("echo ran", setup, peers=["a"], imports=["b"]) == (0, "ran\n")


def test_setup_shares_the_shell_but_cannot_move_the_fixed_variables(run):
    setup = "export CARD=7 OWN=1; greet() { echo $CARD $OWN ${OLD-unset} $no_proxy; }"
    result = run("greet", setup, {"OLD": None, "no_proxy": "x"}, fixed={"CARD": "0"}, peers=["a"])
    assert result == (0, "0 1 unset x,a\n")


def test_failure_shows_through_a_pipe_and_a_signal_as_itself(run):
    assert run("sh -c 'exit 3' | cat")[0] == 3
    assert run("sh -c 'kill -9 $$' >/dev/null # a comment")[0] == -9
    assert run("/bin/echo one; echo two") == (0, "one\ntwo\n")
