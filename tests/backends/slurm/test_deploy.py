"""What is asked of Slurm, and what happens when it says no."""

import json

import pytest

from tests.support.jobs import PATIENT, job_with_roles
from tests.support.wait import until

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]


def run_folders(desk):
    return list(desk.login.home.glob(".orchestrator/runs/*"))


def test_options_reach_slurm_as_text_and_the_dry_run_shows_the_same_script(cluster):
    desk = cluster()
    comment = "a \"b\" 'c' \\ #d --exclusive $(touch ~/ran); hetjob"
    own = {"cpus": 2, "mem": "300M", "comment": comment, "partition": "closed"}
    defaults = {"time": "12:00:00", "mem-per-cpu": "1G", "partition": "main"}
    desk.inventory(job_with_roles({"worker": {"gpus": 2, "slurm": own}}), defaults)
    desk.login.write(".bashrc", "export SBATCH_PARTITION=urgent SQUEUE_PARTITION=urgent\n")
    fields = "%P|%c|%m|%l|%b|%h|%k"
    asked = f"closed|2|300M|12:00:00|gres:gpu:2|OK|{comment}"

    planned = desk.json("deploy", "--dry-run")
    assert not desk.queue() and not (desk.login.home / ".orchestrator").exists()
    started = desk.json("deploy")

    assert [line.replace("gres/", "gres:") for line in desk.queue(fields)] == [asked]
    assert started["state"] == "pending"
    (script,) = run_folders(desk)[0].glob("hosts/gpu1/slurm/0/*.sbatch")
    (shown,) = planned["scripts"].values()
    assert script.read_text() == shown.replace(planned["run"], started["run"])
    desk.orch("kill")
    by_hand = desk.slurm("unset SBATCH_PARTITION; sbatch --parsable .orch*/runs/*/*/*/*/0/*.sbatch")
    assert [line.replace("gres/", "gres:") for line in desk.queue(fields)] == [asked]
    desk.admin(f"scancel {by_hand}")
    assert not (desk.login.home / "ran").exists()


def test_a_refusal_withdraws_the_earlier_jobs_and_spares_the_run_to_be_replaced(cluster):
    desk = cluster()
    bad = job_with_roles(
        {"ps": {"command": "touch ~/ran"}, "worker": {"slurm": {"partition": "nope"}}}
    )
    desk.inventory(bad)

    refused = desk.orch("deploy", check=1).stderr

    assert "Slurm refused worker" in refused and "invalid partition specified: nope" in refused
    assert desk.admin("squeue -h -t all -o %T").split() in (["CANCELLED"], ["COMPLETED"])
    assert not run_folders(desk) and not (desk.login.home / "ran").exists()
    assert "no live run" in desk.orch("kill").stdout
    desk.orch("deploy", check=1)
    assert "no live run" in desk.orch("kill", "--all").stdout
    assert "invalid partition" in desk.orch("doctor", check=1).stdout
    desk.inventory(job_with_roles(), {"exclusive": True, "comment": "", "time": 5})
    assert "comment needs a value" in desk.orch("deploy", check=2).stderr

    desk.inventory(job_with_roles())
    old = desk.json("deploy")["run"]
    assert "is live" in desk.orch("deploy", check=1).stderr
    desk.inventory(bad)
    desk.orch("deploy", "--replace", check=1)
    assert desk.queue("%j") == [f"worker:{old}:0"]
    desk.inventory(job_with_roles())
    new = desk.json("deploy", "--replace")["run"]
    assert desk.queue("%j") == [f"worker:{new}:0"]


def test_counted_ranks_each_get_a_card(cluster):
    desk = cluster()
    ranks = {"worker": {"count": 3, "gpus": None}}
    command = "echo $LOCAL_RANK {host}"
    desk.inventory(job_with_roles(ranks, framework="torch", command=command), {"gres": "gpu:2"})
    desk.orch("deploy")
    desk.orch("wait", timeout=120)

    assert len({desk.orch("logs", f"w-{rank}").stdout for rank in range(3)}) == 3


def test_a_named_cluster_and_a_warning_from_sbatch(cluster):
    """Naming a cluster needs slurmdbd, so shims stand in for that part of the real commands."""
    desk = cluster()
    for name in ("sbatch", "squeue", "scancel"):
        shim = desk.login.bin / name
        shim.write_text(SHIM)
        shim.chmod(0o755)
    desk.inventory(
        job_with_roles({"ps": {"slurm": {"partition": "closed"}}, "worker": {"after": "ps"}})
    )

    deployed = desk.orch("deploy", "--json")

    assert "sbatch: warning: your quota is low" in deployed.stderr
    assert [each["slurm_job"] for each in json.loads(deployed.stdout)["processes"]] == ["1", "2"]
    assert "after:1(unfulfilled)" in desk.queue("%E")
    calls = desk.login.home / "calls"
    calls.write_text("")
    desk.orch("status")
    assert calls.read_text() == "squeue alpha\n"
    desk.orch("kill")
    assert set(calls.read_text().splitlines()) == {"squeue alpha", "scancel alpha"}
    assert desk.queue() == []


SHIM = """\
#!/bin/bash
name=${0##*/} cluster= words=()
for word; do
  case $word in --clusters=*) cluster=${word#*=} ;; *) words+=("$word") ;; esac
done
echo $name $cluster >> ~/calls
case $name in
  sbatch) echo 'sbatch: warning: your quota is low' >&2
          echo "$(/run/slurm/bin/sbatch "${words[@]}");alpha" ;;
  squeue) echo 'CLUSTER: alpha' ;&
  *) exec /run/slurm/bin/$name "${words[@]}" ;;
esac
"""


def test_a_role_larger_than_an_array_may_be_is_split(cluster):
    desk = cluster(config=["MaxArraySize=2"])
    worker = {"count": 5, "command": "echo {index} {port}"}
    desk.inventory(job_with_roles({"worker": worker}), root="~/a %j root")

    jobs = [each["slurm_job"] for each in desk.json("deploy")["processes"]]
    desk.orch("wait", timeout=120)

    assert len({each.partition("_")[0] for each in jobs}) == 3
    lines = [line.split() for line in desk.orch("logs").stdout.splitlines()]
    assert [(line[0], line[2]) for line in lines] == [(f"w-{n}", str(n)) for n in range(5)]


def test_ranks_get_slurms_cards_whatever_the_login_shell_exports(cluster):
    desk = cluster()
    desk.login.write(".bashrc", "export CUDA_VISIBLE_DEVICES=7\n")
    command = "echo $RANK $LOCAL_RANK $WORLD_SIZE $GROUP_RANK $CUDA_VISIBLE_DEVICES $MASTER_ADDR"
    described = {"name": "j", "framework": "torch", "command": command}
    desk.inventory(described, {"nodes": 2, "gres": "gpu:2"})
    master = desk.nodes[0].address
    expected = [f"w-{rank}  | {rank} {rank % 2} 4 {rank // 2} 0,1 {master}" for rank in range(4)]

    for flags in ([], ["--gpus", "1", "--workers", "4"]):
        desk.orch("deploy", *flags)
        desk.orch("wait", timeout=120)
        assert desk.orch("logs").stdout.splitlines() == expected

    desk.slurm("sbatch -w gpu2 --gres gpu:1 -o /dev/null --wrap 'sleep 999'")
    until(lambda: desk.queue("%T") == ["RUNNING"])
    desk.inventory(job_with_roles({"worker": {"gpus": 1}}), {"nodelist": "gpu2"})
    desk.orch("deploy", "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES {gpus}")
    desk.orch("wait", timeout=120)
    desk.admin("scancel --user dev")
    assert desk.orch("logs", "w-0").stdout == "1 1\n"

    desk.inventory(job_with_roles({"worker": {"gpus": 2, "slurm": {"gres": "gpu:1"}}}))
    desk.orch("deploy", check=None)
    assert "too few cards" in desk.orch("wait", check=1, timeout=120).stdout


def test_a_secret_arrives_but_is_in_no_file_of_ours_and_no_command_line(cluster):
    desk = cluster(nodes=1)
    desk.inventory(job_with_roles(command=f"echo ${{#TOKEN}}; {PATIENT}", secrets=["TOKEN"]))
    secret = "hunter2-hunter2"

    deployed = desk.orch("deploy", env={"TOKEN": secret})
    until(lambda: desk.orch("logs", "w-0").stdout == "15\nup\n", 90)

    assert "in its own spool" in deployed.stderr
    files = [path for path in desk.login.home.rglob("*") if path.is_file()]
    assert not [path for path in files if secret.encode() in path.read_bytes()]
    assert not [each for each in desk.processes() if secret in each.cmdline]


def test_a_desk_on_the_login_node_needs_no_ssh(cluster):
    desk = cluster(nodes=1)
    inventory = {
        "hosts": {"here": {"local": True, "slurm": {}}},
        "job": job_with_roles(command="hostname"),
    }
    desk.login.write("project/hosts.yaml", json.dumps(inventory))

    said = desk.slurm("cd project && python -m orchestrator deploy --follow", timeout=120)

    assert "gpu2" in said.split()


def test_a_desk_that_dies_between_two_submissions_leaves_nothing(cluster):
    desk = cluster(nodes=1)
    shim = desk.login.bin / "sbatch"
    shim.write_text('#!/bin/sh\n/run/slurm/bin/sbatch "$@"\ncase $* in *worker*) sleep 50; esac\n')
    shim.chmod(0o755)
    desk.inventory(job_with_roles({"ps": {}, "worker": {}}, command="touch ~/ran"))
    deploying = desk.spawn("deploy")
    until(lambda: desk.queue("%T") == ["RUNNING", "RUNNING"], 60)

    deploying.kill()

    desk.await_empty_queue()
    until(lambda: not run_folders(desk))
    assert not (desk.login.home / "ran").exists()
