import json
import shlex

import pytest

from orchestrator.core.model.job import Framework

SCRIPT = ["python3", "x.py"]
WITH_LOCAL_RANK = 'python3 x.py "--local_rank=$LOCAL_RANK"'
ZERO_2 = """\
compute_environment: LOCAL_MACHINE
debug: false
deepspeed_config: {zero_stage: 2, zero3_init_flag: false}
distributed_type: DEEPSPEED
downcast_bf16: 'no'
machine_rank: 0
mixed_precision: bf16
num_machines: 2
num_processes: 8
tpu_env: []
use_cpu: false
"""


def typed(project, line, **flags):
    return project.load("hosts: [a, b, c]", command=shlex.split(line), **flags)


@pytest.mark.parametrize(
    ("line", "count", "nodes", "command"),
    [
        ("torchrun x.py", 1, 1, SCRIPT),
        ("torchrun --standalone --nproc_per_node=2 x.py -m 1", 2, 1, [*SCRIPT, "-m", "1"]),
        ("torchrun --nnode 2 --nproc-per-node 3 --node_rank 0 x.py", 6, 2, SCRIPT),
        ("/v/bin/torchrun --nnodes=2:2 -m a.b", 2, 2, ["/v/bin/python3", "-m", "a.b"]),
        ("uv run torchrun --no-python ./x", 1, 1, ["uv", "run", "./x"]),
        ("time -p taskset 3 torchrun x.py", 1, 1, ["time", "-p", "taskset", "3", *SCRIPT]),
        ("uv run -p python3.9 torchrun x.py", 1, 1, ["uv", "run", "-p", "python3.9", *SCRIPT]),
        ("python3 -mtorch.distributed.run x.py", 1, 1, SCRIPT),
        ("uv run --frozen torchrun x.py", 1, 1, ["uv", "run", "--frozen", *SCRIPT]),
        ("python -u -m torch.distributed.run x.py", 1, 1, ["python", "-u", "x.py"]),
        ("python3 -m torch.distributed.launch --use_env x.py", 1, 1, SCRIPT),
        (
            "python -m torch.distributed.launch x.py 'a b'",
            *(1, 1, "python x.py \"--local-rank=$LOCAL_RANK\" 'a b'"),
        ),
        ("accelerate launch --num_processes 4 --num-machines 2 x.py", 4, 2, SCRIPT),
        ("deepspeed --num_nodes 2 --num_gpus=2 x.py", 4, 2, WITH_LOCAL_RANK),
        ("deepspeed --include localhost:1,3 --no_local_rank x.py", 2, 1, SCRIPT),
        (
            "'cd a && torchrun --nproc_per_node 2 x.py $B 2>&1'",
            2,
            1,
            "cd a && python3 x.py $B 2>&1",
        ),
    ],
)
def test_a_line_gives_one_world_of_its_size(project, line, count, nodes, command):
    job = typed(project, line, hosts="a,b,c").job
    (role,) = job.roles
    assert (role.count, role.nodes, role.command) == (count, nodes, command)
    assert job.framework is Framework.TORCH and role.collective and not role.fills_gpus


@pytest.mark.parametrize(
    "line", ["torchrun --nproc_per_node gpu x.py", "deepspeed x.py", "accelerate launch x.py"]
)
def test_a_line_without_a_number_fills_the_cards_unless_a_flag_gives_one(project, line):
    (role,) = typed(project, line).job.roles
    assert role.fills_gpus and role.nodes == 1
    (role,) = typed(project, line, workers="5").job.roles
    assert role.count == 5 and not role.nodes
    (role,) = typed(project, line + " {a}", matrix=["a=1,2"]).job.roles
    assert role.count == "per-gpu"


def test_a_command_of_several_lines_keeps_its_quoting(project):
    command = (
        'export A=$(date +%s)\nB=1 C=$A torchrun \\\n  --nproc_per_node "2" x.py "$A;" # why\n'
    )
    (role,) = project.job(f"command: {json.dumps(command)}").roles
    assert role.command == 'export A=$(date +%s)\nC=$A python3 x.py "$A;" # why\n'
    assert (role.count, role.env) == (2, {"B": "1"})


def test_the_variables_of_the_group_are_ours_as_they_would_be_the_launchers(project):
    request = typed(project, "WORLD_SIZE=1 RANK=0 A=0 A=1 torchrun --nproc_per_node 2 x.py")
    assert request.job.roles[0].env == {"A": "1"}
    assert "replace WORLD_SIZE, RANK." in request.notes[0]


def test_the_note_names_the_size_and_what_was_replaced(project):
    line = "CUDA_VISIBLE_DEVICES=2,3 torchrun --nproc_per_node 2 --master_port 1 --max-restarts 3 x"
    request = typed(project, line)
    assert request.notes == [
        "Read torchrun as 2 ranks on 1 host, each running: python3 x. "
        "Our own addresses, ports and logs replace --master_port."
    ]
    assert (request.job.roles[0].cards, request.job.roles[0].restarts) == (["2", "3"], 3)


@pytest.mark.parametrize(
    ("line", "flags", "said"),
    [
        ("torchrun --nnodes 1:3 x.py", {}, "Type: torchrun --nnodes=3 x.py"),
        ("torchrun --nnodes 2 --node_rank=1 x.py", {}, "Type: torchrun --nnodes 2 x.py"),
        ("torchrun --numa-binding node x.py -v", {}, "type: torchrun x.py -v"),
        ("torchrun --nproc_per_node 0 x.py", {}, "Type: torchrun --nproc_per_node=N x.py"),
        ("'torchrun --nproc_per_node $N x.py'", {}, "only known once a shell has run"),
        ("torchrun --nprocs_per_node 2 x.py", {}, "Did you mean --nproc_per_node?"),
        ("torchrun --nnodes 2", {}, "no script"),
        ("torchrun --nproc_per_node 2 x.py", {"workers": "4"}, "--workers says 4"),
        ("torchrun x.py {a}", {"each": ["a=1,2"]}, "--matrix"),
        ("torchrun x.py", {"framework": "jax"}, "the framework is jax"),
        ("deepspeed -H hosts x.py", {}, "Type: deepspeed x.py"),
        ("'deepspeed x.py > log'", {}, "would run '> log'"),
        ("'python prepare.py && deepspeed x.py'", {}, "would run 'python prepare.py'"),
        ("'export CUDA_VISIBLE_DEVICES=1; deepspeed x.py'", {}, "--cards"),
        ("accelerate launch --tpu x.py", {}, "type: accelerate launch x.py"),
        ("accelerate launch --config_file no.yaml x.py", {}, "no.yaml is not on this machine"),
        ("CUDA_VISIBLE_DEVICES=0,1 python x.py", {}, "Type: --gpus 2 -- python x.py"),
        ("'CUDA_VISIBLE_DEVICES=1 python x.py'", {}, "--cards"),
        ("'export CUDA_VISIBLE_DEVICES=0,1; python x.py'", {"cards": "0"}, "--cards"),
        ("env CUDA_VISIBLE_DEVICES=1 python x.py", {}, "--cards"),
        ("CUDA_VISIBLE_DEVICES=0,1 torchrun x.py", {}, "cards 0,1 for 1 rank"),
        ("'torchrun x.py && deepspeed --num_gpus 4 y.py'", {}, "deepspeed after torchrun"),
        ("'export RANK=0; torchrun --nproc_per_node 2 x.py'", {}, "RANK is set for each rank"),
        ("'torchrun x.py &'", {}, "`&` would end each rank"),
        ("A=1", {}, "no program"),
    ],
)
def test_what_cannot_be_honoured_is_refused(project, line, flags, said):
    assert said in project.refusal(typed, project, line, **flags)


def test_the_config_file_of_accelerate_yields_to_the_line(project):
    project.write(ZERO_2, "zero.yaml")
    line = "accelerate launch --config_file zero.yaml --num_processes 4 x.py"
    (role,) = typed(project, line).job.roles
    assert (role.count, role.nodes) == (4, 2)
    assert role.env["ACCELERATE_DEEPSPEED_ZERO_STAGE"] == "2"
    assert role.env["ACCELERATE_MIXED_PRECISION"] == "bf16"
    project.write(ZERO_2 + "fp8_config: {backend: TE}", "zero.yaml")
    assert "cannot honour backend (zero.yaml:12)" in project.refusal(typed, project, line)


def test_leading_words_are_variables_and_one_word_is_a_bash_line(project):
    (role,) = typed(project, "A='$x y' CUDA_VISIBLE_DEVICES=1 python x.py B=2").job.roles
    assert (role.env, role.cards) == ({"A": "$x y"}, ["1"])
    assert role.command == ["python", "x.py", "B=2"]
    assert typed(project, "'cd a && python x.py'").job.roles[0].command == "cd a && python x.py"


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ("python x.py deepspeed", {}),
        ("uv run --with deepspeed x.py torchrun", {}),
        ("conda run --name deepspeed python x.py", {}),
        ("uv run lightning fit --strategy deepspeed x.yaml", {}),
        ("env CUDA_VISIBLE_DEVICES=1 python x.py", {"cards": "1"}),
        ("env CUDA_VISIBLE_DEVICES={gpus} python x.py", {}),
        ("uv run --frozen fit --strategy deepspeed x.yaml", {}),
        ("accelerate env", {}),
        ("torchrun --nnodes 1:2 x.py", {"framework": "none"}),
    ],
)
def test_other_commands_are_left_alone(project, line, flags):
    request = typed(project, line, **flags)
    assert request.job.roles[0].command == shlex.split(line) and not request.notes
