from collections import Counter

from tests.support.jobs import trial_states
from tests.support.wait import until


def sweep(desk, command, trials=6, **keys):
    job = {"name": "s", "tensorboard": False, "grace": 2, "command": command, "parallel": 2}
    desk.inventory({**job, "matrix": {"n": f"0..{trials - 1}"}, **keys})


def lines(path):
    return path.read_text().split() if path.exists() else []


def test_a_sweep_is_rebuilt_from_the_hosts_when_the_head_cannot_read_its_notes(desk):
    began, go = desk.folder / "began", desk.folder / "go"
    sweep(desk, f"echo {{n}} >> {began}; [ {{n}} -lt 3 ] || until [ -e {go} ]; do sleep 0.02; done")
    desk.orch("deploy")
    until(lambda: len(lines(began)) == 5)
    desk.orch("kill")
    (folder,) = desk.hosts["gpu1"].home.glob(".orchestrator/runs/*/hosts/gpu1")
    cut_short = (folder / "progress.json").read_bytes()[:40]
    (folder / "progress.json").write_bytes(cut_short)
    (folder / "trials.jsonl").write_bytes((folder / "trials.jsonl").read_bytes()[:100])
    status = desk.status()
    assert trial_states(status) == [*["succeeded"] * 3, "killed", "killed", "pending"]
    assert "cannot be read" in status["notes"][0]
    go.touch()
    desk.orch("resume")
    assert trial_states(desk.json("wait")) == ["succeeded"] * 6
    assert Counter(lines(began)) == {"0": 1, "1": 1, "2": 1, "3": 2, "4": 2, "5": 1}
    assert [path.read_bytes() for path in folder.glob("progress.json.unreadable*")] == [cut_short]


def test_one_resume_runs_the_failed_trials_when_the_head_has_lost_all_its_notes(local_desk):
    desk = local_desk
    began = desk.folder / "began"
    go = desk.folder / "go"
    sweep(desk, f"echo {{n}} >> {began}; [ {{n}} != 1 ] || test -e {go}", trials=3)
    desk.orch("deploy", check=None)
    assert trial_states(desk.json("wait", check=1)) == ["succeeded", "failed", "succeeded"]
    (folder,) = desk.hosts["gpu1"].home.glob(".orchestrator/runs/*/hosts/gpu1")
    (folder / "progress.json").unlink()
    (folder / "trials.jsonl").unlink()
    go.touch()

    desk.orch("resume", "--failed")

    assert trial_states(desk.json("wait")) == ["succeeded"] * 3
    assert Counter(lines(began)) == {"0": 1, "1": 2, "2": 1}


def test_a_sweep_goes_on_after_a_reboot_of_each_host(lab):
    desk = lab(2)
    hold = "until [ -e ~/go ]; do sleep 0.02; done"
    sweep(desk, f"echo {{n}} >> ~/began; [ {{n}} -lt 2 ] || {hold}; echo {{n}} >> ~/ended")

    def everywhere(name):
        return Counter(n for host in desk.hosts.values() for n in lines(host.home / name))

    desk.orch("deploy")
    until(lambda: everywhere("began").total() == 4)
    for count, host in enumerate(desk.hosts.values(), 5):
        host.reboot()
        assert "lost" in trial_states(desk.status())
        desk.orch("resume")
        until(lambda count=count: everywhere("began").total() == count)
    for host in desk.hosts.values():
        host.write("go", "")
    assert trial_states(desk.json("wait")) == ["succeeded"] * 6
    assert everywhere("ended") == dict.fromkeys("012345", 1)
    assert everywhere("began") == {"0": 1, "1": 1, "2": 2, "3": 2, "4": 1, "5": 1}


def test_an_old_failure_in_setup_does_not_end_a_resumed_sweep(local_desk):
    desk, go = local_desk, local_desk.folder / "go"
    hold = f"[ {{n}} != 2 ] || until [ -e {go} ]; do sleep 0.02; done"
    sweep(desk, hold, trials=3, parallel=1, env={"N": "{n}"}, setup="test $N != 1")
    desk.orch("deploy", check=None)
    until(lambda: trial_states(desk.status())[1] == "failed")
    desk.orch("kill")
    assert desk.json("resume")["state"] == "running"
    go.touch()
    assert trial_states(desk.json("wait", check=1)) == ["succeeded", "failed", "succeeded"]


def test_a_host_that_was_away_for_the_resume_joins_again_by_itself(lab):
    desk = lab(2)
    head, other = desk.hosts.values()
    sweep(desk, "echo {n} >> ~/began; until [ -e ~/go ]; do sleep 0.02; done", trials=3)
    desk.orch("deploy")
    other.cut()
    head.reboot()
    impatient = "Host gpu2\n  ConnectTimeout 2\nHost *\n"
    desk.ssh.config.write_text(impatient + desk.ssh.config.read_text())
    desk.orch("resume")
    other.mend()
    for host in (head, other):
        host.write("go", "")
    assert trial_states(desk.json("wait")) == ["succeeded"] * 3
    assert lines(other.home / "began").count("1") == 1
