"""What would be asked of Slurm. These need no cluster."""

import shlex

import pytest

from orchestrator.backends.slurm import checks
from orchestrator.core.errors import BadInput
from orchestrator.core.slurm import batches as slurm_batches
from orchestrator.core.slurm.group import (
    TaskInfo,
    UnplacedGroup,
    deal_cards,
    placed_group,
    process_of,
    unplaced,
)
from tests.core.slurm.plans import plan_of, request_of


def batches(plan, largest=1001):
    return slurm_batches.divide(plan, list(range(plan.job.trial_count)), largest)


def options(folder, job, slurm=None, has_gpus=False):
    (batch,) = batches(plan_of(folder, job, slurm, has_gpus))
    return batch.options


def worker(**keys):
    return {"roles": {"worker": keys}}


def test_the_script_of_an_array_that_waits_for_another_role(tmp_path):
    roles = {"worker": {"count": 3, "after": "db", "gpus": 1, "slurm": {"cpus": 4}}, "db": {}}
    plan = plan_of(tmp_path, {"roles": roles}, {"time": "1:00:00", "exclusive": True})
    first, second = batches(plan)
    agent = "python3 -Xutf8 -IS /h/root/runs/run/hosts/login/slurm/0/agent.zip"

    assert first.label == "db"
    assert slurm_batches.dependency(second, {"db": "7"}) == ["--dependency=after:7"]
    assert slurm_batches.script(plan, second).splitlines() == [
        "#!/bin/bash",
        "#SBATCH --job-name=worker:run:0",
        "#SBATCH --chdir=/",
        "#SBATCH --output=/h/root/runs/run/hosts/login/slurm/0/worker.%a.out",
        "#SBATCH --open-mode=truncate",
        "#SBATCH --export=ALL",
        "#SBATCH --array=0-2",
        "#SBATCH --kill-on-invalid-dep=yes",
        "#SBATCH --ntasks=1",
        "#SBATCH --time=1:00:00",
        "#SBATCH --exclusive",
        "#SBATCH --cpus-per-task=4",
        "#SBATCH --nodes=1",
        "#SBATCH --gres=gpu:1",
        "trap : TERM USR1 USR2  # the last line runs however the job ends",
        "srun --ntasks=1 --export=ALL --kill-on-bad-exit=1 --wait=0 --cpus-per-task=4 "
        f"{agent} task worker",
        f"exec {agent} finish worker",
    ]


@pytest.mark.parametrize("text", ["a --exclusive", 'x" --hold "', "a#b", "it's", "\\", "$(id)"])
def test_a_value_stays_one_word_of_one_directive(tmp_path, text):
    plan = plan_of(tmp_path, {}, {"comment": text})
    lines = slurm_batches.script(plan, batches(plan)[0]).splitlines()

    (line,) = (line for line in lines if "comment" in line)
    assert shlex.split(line.removeprefix("#SBATCH"), comments=True) == [f"--comment={text}"]


@pytest.mark.parametrize("name", ["wrap", "wra", "array", "job-name", "output", "ntasks", "wait"])
def test_options_that_are_ours_are_refused_even_when_shortened(tmp_path, name):
    with pytest.raises(BadInput, match=f"option {name} cannot be given"):
        options(tmp_path, {}, {name: "1"})


@pytest.mark.parametrize(
    ("host", "role", "has_gpus", "gres"),
    [
        ({}, {}, False, None),
        ({}, {}, True, "gpu:1"),
        ({}, {"gpus": 0}, True, None),
        ({"gres": "gpu:a100:4"}, {}, True, "gpu:a100:4"),
        ({"gres": "gpu:a100:4"}, {"gpus": 2}, True, "gpu:a100:2"),
        ({"gres": "gpu:2080ti:4,tmp:9"}, {"gpus": 2}, True, "tmp:9,gpu:2080ti:2"),
        ({"gres": "gpu:4,tmp:9"}, {"gpus": 0}, True, "tmp:9"),
        ({"gres": "gpu:4"}, {"slurm": {"gres": "tmp:9"}}, True, "tmp:9,gpu:4"),
        ({"gpus-per-node": 4}, {"slurm": {"gres": "shard:1"}}, True, "shard:1"),
    ],
)
def test_gpus_go_over_the_hosts_defaults(tmp_path, host, role, has_gpus, gres):
    found = options(tmp_path, worker(**role), host, has_gpus)

    assert found.get("gres") == gres and "gpus-per-node" not in found


def test_a_role_replaces_or_removes_the_hosts_options(tmp_path):
    own = {"mem-per-cpu": "2G", "exclusive": False, "qos": "high"}
    found = options(tmp_path, worker(slurm=own), {"mem": "8G", "exclusive": True, "qos": "low"})

    assert found == {"ntasks": "1", "nodes": "1", "mem-per-cpu": "2G", "qos": "high"}


def test_ranks_fill_the_nodes_and_cards_that_are_asked_for(tmp_path):
    torch = {"framework": "torch"}

    filled = options(tmp_path, torch, {"nodes": 2, "gres": "gpu:4"}, has_gpus=True)
    counted = options(tmp_path, {**torch, **worker(count=6)}, has_gpus=True)

    assert filled == {"ntasks": "8", "nodes": "2", "ntasks-per-node": "4", "gres": "gpu:4"}
    assert counted == {"ntasks": "6", "gpus-per-task": "1"}
    assert options(tmp_path, torch, {"nodes": 3})["ntasks"] == "3"
    with pytest.raises(BadInput, match="their number is open"):
        options(tmp_path, {**torch, **worker(count="per-gpu")}, has_gpus=True)
    with pytest.raises(BadInput, match="asks for 2 nodes"):
        options(tmp_path, worker(count=4, slurm={"nodes": 2}))


def test_counted_ranks_are_not_crowded_onto_a_nodes_cards(tmp_path):
    ranks = {"framework": "torch", **worker(count=5)}

    assert options(tmp_path, ranks, {"gres": "gpu:2"})["ntasks-per-node"] == "2"
    assert "ntasks-per-node" not in options(tmp_path, ranks, {"gres": "gpu:2", "nodes": 1})


def test_a_total_of_cards_is_divided_among_the_ranks_or_refused(tmp_path):
    def ranks(**slurm):
        return options(tmp_path, {"framework": "torch", **worker(count=4, slurm=slurm)})

    assert ranks(gpus=4) == {"ntasks": "4", "gpus-per-task": "1"}
    assert ranks(gpus="a100:8", nodes=2)["gpus-per-task"] == "a100:2"
    assert ranks(gpus=2, nodes=1)["gpus"] == "2"
    with pytest.raises(BadInput, match="cannot share equally"):
        ranks(gpus=6)
    for name in ("ntasks-per-gpu", "gpu-bind", "gpu-bi", "tres-bind"):
        with pytest.raises(BadInput, match=f"{name} cannot be given"):
            ranks(gpus=4, **{name: 1})


def test_a_trials_gres_must_cover_the_other_roles_too(tmp_path):
    def sweep(slurm):
        roles = {"a": {"count": 2, "slurm": slurm}, "b": {"gpus": 1}}
        return {"roles": roles, "matrix": {"n": [1]}, "command": "echo {n}"}

    assert options(tmp_path, sweep({"gres": "gpu:3"}))["gres"] == "gpu:3"
    for too_few in ({"gres": "gpu:2"}, {"gpus": 2}):
        with pytest.raises(BadInput, match="too few"):
            options(tmp_path, sweep(too_few))


def test_a_trial_asks_for_what_its_roles_need_together(tmp_path):
    roles = {
        "ps": {"slurm": {"mem": "10G", "time": "90", "cpus": 8}},
        "worker": {"count": 3, "gpus": 1, "slurm": {"mem": "512", "time": "1:00:00", "cpus": 10}},
    }
    sweep = {"roles": roles, "matrix": {"n": [1, 2]}, "command": "echo {n}"}
    shared = {"ntasks": "4", "time": "90", "cpus-per-task": "10"}

    assert options(tmp_path, sweep) == {**shared, "nodes": "1", "mem": "11776M", "gres": "gpu:3"}
    assert options(tmp_path, sweep, {"nodes": 2}) == {
        **{**shared, "nodes": "2", "ntasks-per-node": "2", "mem": "10752M", "gres": "gpu:2"}
    }
    roles["ps"]["slurm"]["qos"], roles["worker"]["slurm"]["qos"] = "low", "high"
    with pytest.raises(BadInput, match="qos differs: high and low"):
        options(tmp_path, sweep)


@pytest.mark.parametrize(
    ("parallel", "behind"),
    [
        (None, [[], [], []]),
        (3, [[], ["trials+0"], ["trials+1"]]),
        (8, [[], [], ["trials+0"]]),
    ],
)
def test_a_split_sweep_keeps_to_parallel(tmp_path, parallel, behind):
    sweep = {"matrix": {"n": "0..9"}, "command": "echo {n}", "parallel": parallel}
    parts = batches(plan_of(tmp_path, sweep), largest=4)

    assert [part.trials for part in parts] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert [part.behind for part in parts] == behind


POPULATION = {
    "roles": {
        "trainer": {"count": 2},
        "actor": {"each": {"pop": [1, 0]}, "command": "play {trainer_address[pop]}"},
    }
}


def test_only_jobs_whose_address_is_given_away_may_not_be_requeued(tmp_path):
    plan = plan_of(tmp_path, POPULATION)
    sketch = UnplacedGroup(plan, None)

    assert ["no-requeue" in batch.options for batch in batches(plan)] == [True, False]
    assert [sketch.dialled_by(slot) for slot in sketch.slots] == [
        *(set(), set(), {"trainer-1"}, {"trainer-0"})
    ]
    with pytest.raises(BadInput, match="trainer cannot be requeued"):
        batches(plan_of(tmp_path, POPULATION, {"requeue": True}))


def test_cards_keep_the_names_that_slurm_gave_them(tmp_path):
    plan = plan_of(tmp_path, {"roles": {"db": {"gpus": 0}, "worker": {"count": 2, "gpus": 1}}})
    slots = deal_cards(plan.job, unplaced(plan), "MIG-a,MIG-b")
    group = placed_group(plan, None, [TaskInfo(slot, "127.0.0.1", "lo", 0, 0) for slot in slots])

    cards = [process_of(group, slot, 0).fixed["CUDA_VISIBLE_DEVICES"] for slot in slots]

    assert cards == ["", "MIG-a", "MIG-b"]


def test_keys_that_cannot_work_are_all_named(tmp_path):
    job = {"mode": "child", "roles": {"a": {"cards": [0]}, "b": {"gpus": 0.5}}}
    request = request_of(tmp_path, job, slots=2, gpus=[0], address="127.0.0.1")

    with pytest.raises(BadInput) as refusal:
        checks.refuse_impossible(request.job, request.hosts[0])

    named = [line.partition(":")[0].strip() for line in refusal.value.message.splitlines()[1:]]
    assert named == [
        *("`gpus` of login", "`slots` of login", "`address` of login", "mode child"),
        *("`cards` of a", "`gpus` of b"),
    ]
    idle = request_of(tmp_path, {"windows": ["htop"]}).job
    assert "`windows`" in checks.warnings(idle, free_ports=False)[0]


def test_a_login_node_among_plain_hosts_and_one_without_slurm(local_desk):
    local_desk.inventory({"command": "true"}, {"gpu2": {"slurm": {}}})
    mixed = local_desk.orch("deploy", check=2).stderr
    local_desk.hosts["gpu2"].write(".bash_profile", "PATH=/nowhere\n")
    bare = local_desk.orch("deploy", "--hosts", "gpu2", check=1).stderr

    assert "gpu2 is a Slurm login node, and a run there cannot also use gpu1" in mixed
    assert "is not on PATH, even in a login shell" in bare
