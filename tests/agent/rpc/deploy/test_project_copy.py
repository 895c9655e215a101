"""The frozen copy of the project, `workdir` and `logdir`."""

import os
import random

from tests.support.jobs import await_end, folder_of, job, log_of, runs_on, tree


def stored(host):
    return {path.name: path.stat().st_ino for path in host.home.glob(".orchestrator/objects/*")}


def test_each_run_keeps_its_own_code_and_outputs_and_only_changes_are_sent(desk):
    far = desk.hosts["gpu2"]
    go = desk.folder / "go"
    desk.write("lib/version", "first\n")
    desk.write("-odd $name\n'é\"", "odd")
    desk.write(os.fsdecode(b"latin\xe9"), "")
    script = f"until [ -e {go} ]; do sleep 0.1; done\ncat link absolute | tee $1/out; echo >>link\n"
    desk.write("run.sh", f"#!/bin/sh\n{script}").chmod(0o755)
    (desk.project / "large").write_bytes(random.Random(0).randbytes(2_500_000))
    (desk.project / "link").symlink_to("lib/version")
    (desk.project / "absolute").symlink_to(desk.project / "lib/version")
    (desk.project / "outside").symlink_to("../go")
    (far.home / "sets").mkdir()
    desk.inventory(job("./run.sh {logdir}", workers=1, sync={"links": {"data": "~/sets"}}))
    links = {"absolute": "lib/version", "outside": str(go), "data": str(far.home / "sets")}

    first = desk.json("deploy", "--hosts", "gpu2")
    assert tree(folder_of(far, first) / "code") == tree(desk.project) | links
    desk.write("lib/version", "second\n")
    go.touch()
    await_end(desk)
    assert log_of(desk, first, "w-0") == "first\nfirst\n"

    before = stored(far)
    second = desk.json("deploy", "--hosts", "gpu2", "--follow")
    assert before.items() < stored(far).items()
    assert len(stored(far)) == len(before) + 2  # the file, and the part of the list that has it
    outputs = [(folder_of(far, run) / "logdir/out").read_text() for run in (first, second)]
    assert outputs == ["first\nfirst\n", "second\nsecond\n"]
    assert log_of(desk, first, "w-0") == "first\nfirst\n"

    for damaged in far.home.glob(".orchestrator/objects/*"):
        damaged.unlink()
        damaged.touch()
    third = desk.json("deploy", "--hosts", "gpu2", "--follow")
    assert (folder_of(far, third) / "code/large").read_bytes() == tree(desk.project)["large"]
    assert log_of(desk, third, "w-0") == "second\nsecond\n"


def test_tilde_is_each_hosts_own_home_and_a_missing_workdir_stops_all(desk):
    spaced = desk.add_ssh_host("my-home")
    spaced.sshd.stop()
    spaced.home = spaced.home.rename(spaced.home.with_name("my $own home"))
    spaced.sshd.env["HOME"] = str(spaced.home)
    spaced.start_sshd()
    hosts = [desk.hosts["gpu1"], spaced]
    desk.inventory(
        job("pwd; echo {logdir}; touch {logdir}/x", workdir="~/proj", logdir="~/out put")
    )
    (hosts[0].home / "proj").mkdir()

    refusal = desk.orch("deploy", "--hosts", "gpu1,my-home", check=1).stderr
    assert f"my-home: the workdir {spaced.home}/proj does not exist" in refusal
    assert [runs_on(host) for host in hosts] == [[], []]
    await_end(desk)

    (spaced.home / "proj").mkdir()
    status = desk.json("deploy", "--hosts", "gpu1,my-home", "--follow")
    for host, name in zip(hosts, ["w-0", "w-1"], strict=True):
        assert log_of(desk, status, name) == f"{host.home}/proj\n{host.home}/out put\n"
        assert not stored(host)
