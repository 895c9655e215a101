"""`kill` ends all that a run started, and nothing else."""

import shutil

from tests.support.jobs import await_end, await_log, job, states
from tests.support.wait import until

SCATTER = """\
setsid sleep 60{index}1 &
(env -i setsid sh -c 'sleep 60{index}2 &' &)
(trap '' TERM HUP; exec sleep 60{index}3) &
wait
"""


def sleepers(desk):
    return sorted(p.cmdline.partition(" ")[2] for p in desk.processes() if p.name == "sleep")


def test_children_that_detach_or_ignore_signals_are_gone(desk):
    desk.inventory(job(SCATTER, grace=0.3))
    desk.orch("deploy", "--hosts", "gpu1")
    until(lambda: sleepers(desk) == ["6001", "6002", "6003", "6011", "6012", "6013"])
    desk.make("kill", "P=w-0")
    assert sleepers(desk) == ["6011", "6012", "6013"]
    assert states(desk.status()) == {"w-0": "killed", "w-1": "running"}
    desk.make("kill")
    assert sleepers(desk) == []
    await_end(desk)


def test_a_next_task_that_may_be_meant_as_the_victim_is_refused(local_desk):
    desk = local_desk
    desk.inventory(job(roles={"worker": {}, "export": {}}))
    desk.orch("deploy")
    assert "`orch kill export --run job-" in desk.inv("kill", "export", "-n", check=2).stderr
    assert "`orch kill tb --run job-" in desk.inv("kill", "tensorboard", check=2).stderr
    desk.inv("kill", "export", check=2, env={"XDG_STATE_HOME": desk.folder / "another desk"})
    assert set(states(desk.status()).values()) == {"running"}
    assert "killed" in desk.inv("kill", "runs").stdout


def test_only_this_projects_run_ends_whatever_else_has_its_command_line(local_desk):
    desk = local_desk
    host = desk.hosts["gpu1"]
    desk.inventory(job(workers=1, name="ours"))
    other, empty = desk.folder / "other", desk.folder / "empty"
    for folder, name in (other, "theirs"), (empty, "none"):
        shutil.copytree(desk.project, folder)
        inventory = folder / "hosts.yaml"
        inventory.write_text(inventory.read_text().replace("ours", name))
    by_hand = host.start("sleep 600")
    ours, theirs = desk.json("deploy"), desk.json("deploy", cwd=other)
    assert desk.status()["run"] == ours["run"]

    new_desk = {"XDG_STATE_HOME": desk.folder / "no-index"}
    assert "no live run" in desk.orch("kill", cwd=empty).stdout
    assert theirs["run"] in desk.orch("kill", "w-0", cwd=empty, env=new_desk, check=2).stderr
    assert "no live run" in desk.orch("kill", "--all", cwd=empty).stdout
    assert len(sleepers(desk)) == 3

    (desk.project / "sub").mkdir()
    assert ours["run"] in desk.inv("kill", cwd=desk.project / "sub", env=new_desk).stdout
    desk.orch("kill")
    left = {process.pid for process in host.processes() if process.name == "sleep"}
    assert left == {by_hand, theirs["processes"][0]["pid"]}
    desk.orch("kill", "theirs", cwd=empty)
    assert len(sleepers(desk)) == 1


def test_a_name_means_its_live_run_even_if_a_later_one_has_ended(local_desk):
    desk = local_desk
    desk.inventory(job("test {mode} = brief || sleep 600", workers=1))
    first = desk.json("deploy", "--set", "mode=long")
    later = desk.json("deploy", "--set", "mode=brief", "--replace", "--follow")
    desk.orch("resume", first["run"])
    assert "w-0" in desk.orch("logs", "w-9", check=2).stderr
    assert desk.status("job")["run"] == later["run"]
    assert f"Killed w-0 of {first['run']}" in desk.orch("kill", "job").stdout


def test_run_is_reached_after_its_host_left_the_inventory_or_the_file_broke(desk):
    desk.inventory(job("echo on {host}; sleep 600"))
    await_log(desk, desk.json("deploy"), "w-1", "on gpu2")
    desk.write("hosts.yaml", "hosts: [gpu1]\n")
    assert states(desk.status()) == {"w-0": "running", "w-1": "running"}
    desk.write("hosts.yaml", "hosts: [gpu1\n\tjob: {")
    assert desk.inv("logs", "w-1").stdout == "on gpu2\n"
    desk.inv("kill", "job")
    await_end(desk)
