"""Whatever starts again has the outputs of its earlier attempt, on whichever hosts that ran."""

import contextlib

import pytest

from tests.support.jobs import await_end, folder_of, job, tree
from tests.support.sshd import free_port
from tests.support.tensorboard import curves
from tests.support.verbs import next_line
from tests.support.wait import until

# Each rank saves its own files, and the first attempt fails once both have.
RANKS = """
if [ $ORCH_RESTARTS = 0 ]; then
    echo {index} > {logdir}/rng{index}; echo {index} > same-name; echo {index} > skip.tmp{index}
    [ {index} = 0 ] && mkdir out && echo weights > out/model && echo edited >> tasks.py
    touch SIGNS/{index}; until [ -e SIGNS/0 -a -e SIGNS/1 ]; do sleep 0.05; done
    exit 1
fi
cat {logdir}/rng0 {logdir}/rng1 out/model && grep edited tasks.py && grep {index} same-name
"""
COUNT = "echo step >> {logdir}/steps; wc -l < {logdir}/steps"


def ranks(desk, **keys):
    roles = {"worker": {"count": 2, "nodes": 2, "restarts": 1}}
    command = RANKS.replace("SIGNS", str(desk.folder))
    return job(command, roles=roles, framework="torch", **keys)


def run(desk, *words):
    desk.orch("deploy", *words)
    return desk.json("wait")


def test_a_group_starts_again_with_the_files_of_all_its_hosts(desk):
    desk.inventory(ranks(desk, install="echo $HOME > built-here"))
    status = run(desk)
    for host in desk.hosts.values():
        folder = folder_of(host, status)
        assert tree(folder / "logdir") == {"rng0": b"0\n", "rng1": b"1\n"}
        assert (folder / "code/built-here").read_text() == f"{host.home}\n"


def test_a_kept_logdir_follows_to_a_host_that_never_had_it(desk):
    desk.inventory(job(COUNT, workers=1, logdir="~/kept"))
    for number, host in enumerate(["gpu2", "gpu1", "gpu2"], 1):
        status = run(desk, "--hosts", host)
        assert [process["host"] for process in status["processes"]] == [host]
        assert (desk.hosts[host].home / "kept/steps").read_text() == "step\n" * number
    (records,) = desk.hosts["gpu2"].home.glob(".orchestrator/logdirs/*/carry")
    (records / "partial-gpu2").mkdir()
    (records / "partial-gpu2/cut-short").write_text("st")
    desk.orch("clean", "--yes")
    assert not (records / "partial-gpu2").exists() and (records / "ledger.json").exists()


@pytest.mark.slow
def test_in_a_kept_logdir_the_jobs_deletions_spread_and_a_persons_do_not(desk):
    first, second = (host.home / "kept" for host in desk.hosts.values())
    desk.inventory(job("cd {logdir} && {args}", workers=1, logdir="~/kept"))
    run(desk, "--hosts", "gpu1", "--args", "touch best rotated last")
    run(desk, "--hosts", "gpu2", "--args", "rm rotated")
    (second / "best").unlink()
    run(desk, "--hosts", "gpu2", "--args", "true")
    run(desk, "--hosts", "gpu1", "--args", "true")
    assert sorted(tree(first)) == ["best", "last"]


@pytest.mark.slow
def test_hosts_with_one_home_carry_a_logdir_between_their_own_disks(lab):
    desk = lab(2, shared_home=True)
    desk.inventory(job(COUNT, workers=1, logdir="/var/tmp/kept"))
    for number, host in enumerate(["gpu1", "gpu2", "gpu1"], 1):
        run(desk, "--hosts", host)
        assert (desk.hosts[host].folder / "var-tmp/kept/steps").read_text() == "step\n" * number


@pytest.mark.slow
def test_files_reach_a_disk_inside_the_logdir_past_a_read_only_workdir(lab):
    desk = lab(2)
    command = "mkdir -p {logdir}/disk; echo {host} >> {logdir}/disk/steps"
    desk.inventory(job(command, workers=1, logdir="~/kept", workdir="/srv", carry=["disk/"]))
    gpu2 = desk.hosts["gpu2"]
    gpu2.run("mkdir -p kept/disk")
    gpu2.root("mount -t tmpfs disk ~dev/kept/disk")
    run(desk, "--hosts", "gpu1")
    run(desk, "--hosts", "gpu2")
    assert gpu2.run("ls -A kept/disk; cat kept/disk/steps").stdout == "steps\ngpu1\ngpu2\n"


@pytest.mark.slow
def test_a_start_waits_and_says_why_while_the_source_cannot_read_its_logdir(lab):
    desk = lab(2)
    desk.inventory(job(COUNT, workers=1, logdir="~/kept"))
    run(desk, "--hosts", "gpu1")
    desk.hosts["gpu1"].run("chmod 0 kept")
    desk.orch("resume", "--hosts", "gpu2")
    until(lambda: "it may not read /home/dev/kept" in " ".join(desk.status()["notes"]))
    desk.hosts["gpu1"].run("chmod 700 kept")
    desk.orch("wait")
    assert (desk.hosts["gpu2"].home / "kept/steps").read_text() == "step\n" * 2


@pytest.mark.slow
def test_patterns_narrow_what_follows_and_false_turns_it_off(desk):
    desk.inventory(ranks(desk, carry=["rng*", "out/", "tasks.py"]))
    status = run(desk)
    code = folder_of(desk.hosts["gpu2"], status) / "code"
    assert [path.name for path in code.glob("skip.*")] == ["skip.tmp1"]
    for sign in "01":
        (desk.folder / sign).unlink()
    desk.inventory(ranks(desk, carry=False))
    desk.orch("deploy", check=None)
    status = desk.json("wait", check=1)
    assert list(tree(folder_of(desk.hosts["gpu2"], status) / "logdir")) == ["rng1"]


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--matrix", "--each"])
def test_each_experiment_takes_its_own_logdir_along(desk, flag):
    desk.inventory(job("echo {n} >> {logdir}/steps", roles={"worker": {}}, logdir="~/kept"))
    run(desk, flag, "n=1,2", "--hosts", "gpu2")
    run(desk, flag, "n=1,2", "--hosts", "gpu1")
    assert sorted(tree(desk.hosts["gpu1"].home / "kept").values()) == [b"1\n1\n", b"2\n2\n"]


@pytest.mark.slow
def test_a_failed_trial_leaves_its_busy_host_with_its_working_copy(desk):
    desk.write("data.txt", "from the project\n")
    for host in desk.hosts.values():
        host.gpus.install(1)
    command = "echo {n} >> last.pt; cat data.txt && [ $(wc -l < last.pt) = 2 ]"
    desk.inventory(job(command, workers=1, matrix={"n": [1]}))
    desk.orch("deploy", check=None)
    (first,) = desk.json("wait", check=1)["trials"][0]["hosts"]
    desk.hosts[first].gpus.busy(0)
    desk.orch("resume", "--failed")
    status = desk.json("wait")
    (second,) = status["trials"][0]["hosts"]
    assert second != first
    assert tree(folder_of(desk.hosts[second], status) / "copies/t0/code") == {"last.pt": b"1\n1\n"}


@pytest.mark.slow
def test_a_start_waits_and_says_why_while_the_files_do_not_fit_or_their_host_is_away(lab):
    desk = lab(3, home_mb=40)
    gpu1, gpu2, gpu3 = desk.hosts.values()
    save = "test -e {logdir}/weights || head -c 15M /dev/urandom > {logdir}/weights"
    desk.inventory(job(f"[ {{index}} = $(({{count}} - 1)) ] || exit 0; {save}", logdir="~/kept"))
    run(desk, "--hosts", "gpu3", "--workers", "1")
    gpu1.run("head -c 20M /dev/zero > ballast")

    def notes():
        return " ".join(desk.status(check=None)["notes"])

    status = desk.json("deploy", "--hosts", "gpu1,gpu2")
    assert {process["state"] for process in status["processes"]} == {"pending"}
    until(lambda: "cannot reach gpu1 yet: they need 16 MB" in notes())
    desk.orch("kill")
    await_end(desk)
    desk.orch("resume")
    gpu3.cut()
    gpu3.fill_disk()  # A full disk must not keep its files from leaving.
    (gpu3.home / "kept/weights").touch()
    gpu1.run("rm ballast")
    until(lambda: "gpu3 does not answer" in notes(), 90)
    assert not (gpu2.home / "kept/weights").exists()
    gpu3.mend()
    desk.orch("wait", timeout=120)
    assert tree(gpu2.home / "kept") == tree(gpu1.home / "kept") == tree(gpu3.home / "kept")


WRITES_A_CURVE = """\
import os, pathlib, sys, time
from tensorboard.summary import Writer

logdir, rank, attempt = pathlib.Path(sys.argv[1]), sys.argv[2], int(os.environ["ORCH_RESTARTS"])
if rank == "1":
    writer = Writer(str(logdir / "train"))
    writer.add_scalar("loss", attempt, step=attempt)
    writer.close()
    (logdir / f"model{attempt}").write_text("weights")
    sys.exit(attempt == 0)
"""


@pytest.mark.slow
def test_pull_results_and_tensorboard_show_a_carried_file_once(desk):
    desk.add_ssh_host("gpu3")
    desk.write("train.py", WRITES_A_CURVE)
    roles = {"worker": {"count": 2, "restarts": 1}}
    command = "python train.py {logdir} {index}"
    desk.inventory(job(command, roles=roles, framework="torch", tensorboard=True))
    run(desk, "--hosts", "gpu1,gpu2")
    desk.orch("resume", "--hosts", "gpu1,gpu3")
    status = desk.json("wait")
    assert (folder_of(desk.hosts["gpu3"], status) / "logdir/model0").exists()

    def pulled_models():
        hosts = desk.json("pull", "-n")["hosts"]
        files = [f"{name}/{path}" for name, host in hosts.items() for path in host["files"]]
        return sorted(path for path in files if "model" in path)

    assert pulled_models() == ["gpu2/logdir/model0", "gpu2/logdir/model1", "gpu3/logdir/model2"]
    (row,) = desk.json("results")["rows"]
    assert [(metric["last"], metric["count"]) for metric in row["metrics"].values()] == [(2, 1)]
    url = next_line(desk.spawn("tensorboard", "--port", free_port()))

    def has_whole_curve():
        with contextlib.suppress(OSError):
            return curves(url) == {("train", "loss"): [0, 1, 2]}

    until(has_whole_curve, 60)
    (mirror,) = folder_of(desk.hosts["gpu1"], status).glob("hosts/gpu1/mirror")
    assert len(list(mirror.glob("train/*"))) == 3
    (folder_of(desk.hosts["gpu2"], status) / "logdir/model0").unlink()
    assert pulled_models() == ["gpu1/logdir/model0", "gpu2/logdir/model1", "gpu3/logdir/model2"]
