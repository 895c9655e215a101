import pytest

from orchestrator.agent.rpc.doctor import Basics, SetupResult
from orchestrator.core.model.job import Job
from orchestrator.ops.doctor.findings import Level, check_any_host, check_setup
from tests.support.jobs import job


def faults(desk, *flags, check=1):
    found = desk.json("doctor", *flags, check=check)["findings"]
    assert all(each["remedy"] for each in found if each["level"] != "ok")
    return {(f["check"], *f["hosts"]): f["message"] for f in found if f["level"] == "problem"}


def test_names_each_fault_with_its_hosts_and_changes_nothing(desk):
    gpu1, gpu2 = desk.hosts.values()
    desk.write("train.py", "")
    desk.inventory(job("python train.py", tensorboard=True))
    lines = desk.orch("doctor").stdout.splitlines()
    assert "ok       program      gpu[1-2]: python" in lines
    assert "ok       network      gpu[1-2]: reaches the others" in lines
    assert not list(gpu1.home.glob(".orchestrator/runs/*"))

    gpu3, gpu4 = desk.add_ssh_host("gpu3"), desk.add_ssh_host("gpu4")
    gpu2.gpus.answer("Driver/library version mismatch", exit_code=18)
    desk.ssh.add("gpu5", gpu4.sshd, HostKeyAlias="stranger", known=False)
    hosts = {
        "gpu3": {"setup": "source ~/missing/bin/activate"},
        "gpu4": {"workdir": "~/absent"},
        "gpu5": {},
    }
    desk.inventory(job("pyton trian.py"), hosts=hosts)
    found = faults(desk)
    assert "trian.py" in found.pop(("project",))
    assert "pyton" in found.pop(("program", "gpu1", "gpu2"))
    assert "mismatch" in found.pop(("gpus", "gpu2"))
    assert f"{gpu3.home}/missing/bin/activate" in found.pop(("setup", "gpu3"))
    assert "absent" in found.pop(("folders", "gpu4"))
    assert "key" in found.pop(("ssh", "gpu5"))
    assert not found


def test_a_dry_run_leaves_setup_alone(local_desk):
    local_desk.inventory(job("true", setup="touch ~/ran"))
    assert "not tried" in local_desk.inv("--dry", "doctor").stdout
    assert not (local_desk.home / "ran").exists()
    local_desk.inv("doctor")
    assert (local_desk.home / "ran").exists()


@pytest.mark.slow
def test_finds_hosts_that_cannot_reach_each_other_and_what_they_lack(lab):
    desk = lab(3)
    gpu2 = desk.hosts["gpu2"]
    gpu2.root(
        "mount --bind /dev/null $(command -v tmux); mount --bind /dev/null $(command -v lsof)"
    )
    desk.inventory(hosts={"gpu3": {"address": desk.address}})
    found = desk.json("doctor", check=1)["findings"]
    by_check = {(f["check"], f["level"]): f for f in found}
    assert by_check["network", "problem"]["hosts"] == ["gpu1", "gpu2"]
    assert f"cannot reach gpu3 at {desk.address}" in by_check["network", "problem"]["message"]
    assert by_check["network", "ok"]["hosts"] == ["gpu3"]
    assert by_check["name", "warning"]["hosts"] == ["gpu1", "gpu2", "gpu3"]
    assert by_check["tmux", "warning"]["hosts"] == by_check["lsof", "warning"]["hosts"] == ["gpu2"]


def test_judges_clocks_and_disks():
    def level(check, skew=0, free=10**12, writable=True):
        basics = Basics("3.8", [], free, writable, "gpu1", [], [])
        return next(f for f in check_any_host(basics, skew) if f.check == check).level.value

    assert [level("clock", skew=s) for s in (1, -90)] == ["ok", "warning"]
    assert [level("disk", free=f) for f in (10**10, 10**8, 0)] == ["ok", "warning", "problem"]
    assert level("disk", writable=False) == "problem"


def test_a_bare_host_needs_no_python_if_the_job_has_packages():
    programs = ["python", "accelerate"]
    with_packages = Job("job", [], packages="requirements.txt")
    _, *found = check_setup(with_packages, SetupResult(missing=programs), programs, True)
    assert [finding.level for finding in found] == [Level.OK, Level.WARNING]
