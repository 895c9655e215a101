import random

from tests.support.jobs import job


def test_progress_is_a_bar_on_a_terminal_and_plain_in_a_pipe(local_desk):
    desk = local_desk
    (desk.project / "data").write_bytes(random.Random(0).randbytes(3 << 20))
    writes = "head -c 9000000 /dev/zero > {logdir}/model"
    install = "echo fetching; until [ -e ~/go ]; do sleep 0.1; done"
    desk.inventory(job(writes, workers=1, install=install))
    terminal = desk.on_terminal("deploy", "--follow")
    for text in ("\rcopy to gpu1  \x1b[36m━", "\rinstall on gpu1  \x1b[2m━"):
        terminal.expect(text)
    desk.hosts["gpu1"].write("go", "")
    assert terminal.wait() == 0 and "gpu1 | fetching" in terminal.shown
    terminal = desk.on_terminal("pull")
    terminal.expect("\rpull from gpu1  \x1b[36m━")
    assert terminal.wait() == 0
    assert desk.orch("pull", "--to", "again").stderr == "pull from gpu1: 9.0 MB\n"
