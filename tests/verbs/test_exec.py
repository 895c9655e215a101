import signal

import pytest

from tests.support.jobs import job
from tests.support.verbs import finished, mute_host, next_line
from tests.support.wait import until


def test_folds_equal_outputs_and_passes_words_as_they_are(desk):
    desk.add_ssh_host("gpu3").write("odd", "")
    desk.hosts["gpu1"].write(".bashrc", "greet() { echo hello; }\n")
    desk.inventory(job(setup="export STAGE=ready"))
    line = r"if [ -e odd ]; then echo bad >&2; exit 3; fi; printf 'same\033]0;x\007\n'"
    done = desk.inv("exec", "--", line, check=1)
    assert (done.stdout, done.stderr) == ("gpu[1-2]: same\ngpu3: exit 3\n", "  bad\n")

    words = ["printf", "[%s]", "a b", "$HOME", "", "{x};"]
    assert desk.orch("exec", "--hosts", "gpu1", "--", *words).stdout == "[a b][$HOME][][{x};]"
    flags = ["--hosts", "gpu[1-2]", "--with-setup"]
    first, second = desk.json("exec", *flags, "--", "echo $STAGE; greet", check=1)["hosts"]
    assert (first["stdout"], first["exit_code"]) == ("ready\nhello\n", 0)
    assert (second["stdout"], second["exit_code"]) == ("ready\n", 127)

    desk.inv("--dry", "exec", "--", "touch", "made")
    assert not (desk.hosts["gpu1"].home / "made").exists()
    assert "timed out" in desk.orch("exec", "--timeout", "0.1", "--", "sleep 600", check=1).stdout
    assert "needs a command" in desk.orch("exec", check=2).stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_command_ends_with_the_desk(desk, ending):
    desk.inventory()
    running = desk.spawn("exec", "-f", "--", "(setsid env -i sleep 601 &); echo up; sleep 602")
    assert {next_line(running), next_line(running)} == {"gpu1 | up", "gpu2 | up"}
    running.send_signal(ending)
    until(lambda: not desk.processes(), 60)


@pytest.mark.parametrize(
    "verb",
    ["hosts", *(pytest.param(v, marks=pytest.mark.slow) for v in ("runs", "doctor", "exec"))],
)
def test_a_dead_host_does_not_hold_up_the_others(local_desk, verb):
    listener, keys = mute_host()
    with listener:
        local_desk.inventory(job("true", workers=1), hosts={"dead": keys})
        if verb == "runs":
            finished(local_desk, "--hosts", "gpu1")
        local_desk.ssh.config.write_text("ConnectTimeout 120\n")
        running = local_desk.spawn(verb, "--hosts", "dead,gpu1", *["--", "true"] * (verb == "exec"))
        until(lambda: "gpu1" in next_line(running))
        assert running.poll() is None
    out, err = running.communicate(timeout=170)
    assert running.returncode == 1 and "dead" in out + err
