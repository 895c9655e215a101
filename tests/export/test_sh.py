"""Exports for bash, run as a user would."""

import json
import pstats
import shutil

import pytest

from tests.support.jobs import await_end, job, tree
from tests.support.wait import until

AWKWARD = 'a b\'c"d $HOME `id` & 64(x2) {"k": 1}\né'
SHOW = """\
import json, os, sys
seen = {name: os.environ.get(name) for name in ("TEXT", "TOKEN", "ACTIVE", "CUDA_VISIBLE_DEVICES")}
print(json.dumps({**seen, "arguments": sys.argv[1:], "folder": os.getcwd()}))
"""


def test_values_and_folders_survive_being_carried_away(local_desk):
    desk = local_desk
    desk.write("show.py", SHOW)
    desk.hosts["gpu1"].write(".bashrc", "[[ $- == *i* ]] && activate() { export ACTIVE=$1; }\n")
    keys = {"vars": {"text": AWKWARD}, "env": {"TEXT": "{text}"}, "logdir": "log/{run}"}
    desk.inventory(job("python show.py {text} {logdir}", setup="activate rl", **keys))
    flags = ("--secret", "TOKEN", "--cards", "1,3", "--to", "out/sh", "--profile")
    desk.inv("export", *flags, env={"TOKEN": "at export time"})
    assert not any(b"at export time" in content for content in tree(desk.project).values())

    moved = desk.project.rename(desk.folder / "it's $moved here").resolve()
    desk.project.mkdir()
    assert "TOKEN" in desk.run(moved / "out/sh/w-1.sh", check=1).stderr
    seen = json.loads(desk.run(moved / "out/sh/w-1.sh", env={"TOKEN": "now"}).stdout)
    (logdir,) = (moved / "log").iterdir()
    assert seen == {
        **{"TEXT": AWKWARD, "TOKEN": "now", "ACTIVE": "rl", "CUDA_VISIBLE_DEVICES": "3"},
        "arguments": [AWKWARD, f"{moved}/out/sh/../../log/{logdir.name}"],
        "folder": str(moved),
    }
    assert pstats.Stats(*map(str, logdir.glob("profiles/w-1.*.prof"))).total_calls


def test_start_all_keeps_the_order_and_kill_ends_only_its_own(local_desk):
    desk = local_desk
    ps = "sleep 0.5; touch {logdir}/up; printf '10%%\\r\\e[1mserving\\e[0m 4\\n'; sleep 600"
    worker = "ls {logdir}; (setsid sleep 600 &); (env -i sleep 600 &); trap '' TERM; sleep 600"
    roles = {
        "worker": {"command": worker, "after": "ps"},
        "ps": {"command": ps, "ready": {"log": r"^serving \d$"}},
    }
    desk.inventory(job(roles=roles))
    desk.orch("export")
    shutil.copytree(desk.project / "export", desk.project / "export2")
    desk.run("export2/start-all.sh")
    until(lambda: sum(process.name == "sleep" for process in desk.processes()) == 4)
    others = set(desk.processes())

    log = desk.project / "export/logs/w-0.log"
    for turn in (1, 2):
        desk.run("export/start-all.sh")
        until(lambda n=turn: log.read_text().count("\nup\n") == n)
        assert "running already" in desk.run("export/start-all.sh", check=1).stderr
        desk.run("export/kill.sh")
        assert set(desk.processes()) == others
        (desk.project / "export/logdir/up").unlink()
    desk.run("export2/kill.sh")
    assert not desk.processes()


@pytest.mark.parametrize(
    ("ending", "ready"),
    [
        ("exit 4", {"ready": "port", "port": 1}),
        ("kill -KILL $$", {"ready": {"log": "status|Killed"}}),
    ],
)
def test_a_process_that_cannot_get_ready_ends_the_start(local_desk, ending, ready):
    roles = {
        "first": {},
        "ps": {"command": f"echo no such optimiser; {ending}", **ready},
        "worker": {"after": "ps"},
    }
    local_desk.inventory(job(roles=roles))
    local_desk.orch("export")
    assert "no such optimiser" in local_desk.run("export/start-all.sh", check=1).stderr
    assert not (local_desk.project / "export/logs/w-0.log").exists()
    assert not local_desk.processes()


@pytest.mark.parametrize("delay", [0, 0.1, 0.6])
def test_kill_ends_what_a_process_leaves_behind_as_it_ends(local_desk, delay):
    on_term = f"sleep {delay}; (env -i sleep 600 &); exit"
    leaves = f"(trap '{on_term}' TERM; echo on; sleep 600 & wait) & wait"
    local_desk.inventory(job(roles={"worker": {"command": leaves, "ready": {"log": "on"}}}))
    local_desk.orch("export")
    local_desk.run("export/start-all.sh")
    local_desk.run("export/kill.sh")
    assert not local_desk.processes()


def test_a_process_can_be_interrupted(local_desk):
    local_desk.inventory(job("python -c 'import os; os.kill(os.getpid(), 2)'", workers=1))
    local_desk.orch("export")
    local_desk.run("env", "--default-signal=INT", "export/start-all.sh", check=None)
    log = local_desk.project / "export/logs/w-0.log"
    until(lambda: "ended with" in log.read_text())
    assert "KeyboardInterrupt" in log.read_text()


def test_examples_run_on_two_hosts_that_the_export_never_reached(lab):
    desk = lab(2)
    desk.copy("examples/recipes")
    desk.inventory()
    desk.cut()
    shape = ("--job", "examples/recipes/several-ps.yaml", "--ps", 2, "--workers", 8)
    exported = desk.json("export", *shape)
    desk.mend()
    assert exported["machines"] == [["gpu1"], ["gpu2"]]
    for host in desk.hosts.values():
        for name, content in tree(desk.project).items():
            host.write(f"work/{name}", content.decode())
    first, second = desk.hosts.values()
    start = "bash -l work/export/start-all.sh"
    assert "gpu1, gpu2" in first.run(start, check=1).stderr

    early = desk.spawn(f"{start} gpu2", program=["ssh", "gpu2"])
    assert any(line.startswith("Waiting for ps-0") for line in early.stdout)
    first.run(f"{start} gpu1")
    assert early.wait(60) == 0
    for host, name in ((first, "w-0"), (second, "w-7")):
        log = host.home / f"work/export/logs/{name}.log"
        until(lambda log=log: "episode 0" in log.read_text())
        assert f"with {first.address}:12222,{second.address}:12222" in log.read_text()
        assert (host.home / "work/log/sgd_small").is_dir()
    for host in desk.hosts.values():
        host.run("bash work/export/kill.sh")
    await_end(desk)


@pytest.mark.parametrize("kind", ["file", "link"])
def test_nothing_is_replaced_and_a_dry_run_writes_nothing(local_desk, kind):
    desk = local_desk
    desk.inventory(job(install="true"))
    mine = desk.write("export/kill.sh", "mine")
    if kind == "link":
        mine.unlink()
        mine.symlink_to("elsewhere")
    before = tree(desk.project)
    assert "kill.sh is there already" in desk.orch("export", check=2).stderr
    dry = desk.orch("export", "--to", "new", "-n")
    assert "new/w-1.sh" in dry.stdout and "do without `install`" in dry.stderr
    assert tree(desk.project) == before
