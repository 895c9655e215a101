import pytest

from orchestrator.cli import main
from orchestrator.cli.completion import complete_line
from tests.support.jobs import job
from tests.support.verbs import Screen, finished

SHELLS = {"bash": ("bash", "--norc", "--noprofile"), "zsh": ("zsh", "-f")}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(local_desk, shell):
    desk = local_desk
    desk.inventory(job("true", workers=1, name="big one"), hosts={"zeta": {"local": True}})
    finished(desk)
    completions = {
        "orch tens": "orch tensorboard",
        "orch deploy --hosts gpu1,z": "orch deploy --hosts gpu1,zeta",
        "orch deploy --framework=to": "orch deploy --framework=torch",
        "orch logs w-": "orch logs w-0",
        "orch deploy --job hosts.y": "orch deploy --job hosts.yaml",
        "inv doct": "inv doctor",
        "inv clean --old": "inv clean --older-than",
    }
    with Screen(desk, SHELLS[shell]) as screen:
        screen.type(f'eval "$(orch completion {shell})"; ')
        screen.type(f'eval "$(inv --print-completion-script {shell})"; echo $((6 * 7))\n')
        screen.expect("42")
        for typed, completed in completions.items():
            screen.type(f"{typed}\t")
            screen.expect(completed)
            screen.tmux("send-keys", "C-u")
    assert "big one" in desk.orch("--complete", "kill", "--run", "b").stdout.splitlines()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["help", "ki"], ["kill"]),
        (["completion", ""], ["bash", "zsh"]),
        (["kill", "--signal", "US"], ["USR1", "USR2"]),
        (["deploy", "--gp"], ["--gpus", "--gpu-model", "--gpu-memory"]),
        (["deploy", "--hosts=a,@"], ["--hosts=a,@fast"]),
        (["deploy", "--job", ""], []),
        (["deploy", "--", "python", "--"], []),
        (["nonsense", "--gp"], []),
    ],
)
def test_candidates(words, expected, tmp_path, monkeypatch):
    (tmp_path / "hosts.yaml").write_text("hosts: {a: {tags: fast}}")
    monkeypatch.chdir(tmp_path)
    assert complete_line(main._build_group(), words) == expected
