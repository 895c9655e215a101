import json
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.config.schema.keys import JOB
from orchestrator.core.errors import BadInput


def test_all_problems_come_at_once_with_their_lines(project):
    content = """
        hosts:
          gpu1: {tag: x}
        job:
          comand: x
          framework: pytorch
          roles:
            worker: {count: many, after: wroker}
    """
    assert project.refusal(project.load, content, "gpu2", gpus="1.5").splitlines()[:8] == [
        "7 problems:",
        "  --gpus: gpus must be a whole number, or a fraction from 0.01 to 1, not '1.5'. "
        "It says how many GPUs each process gets; `cards` says which.",
        "  --hosts: unknown host 'gpu2'. Did you mean 'gpu1'?",
        "  hosts.yaml:2: unknown key 'tag' in gpu1. Did you mean 'tags'?",
        "  hosts.yaml:4: unknown key 'comand' in the job. Did you mean 'command'?",
        "  hosts.yaml:5: unknown framework 'pytorch'. Did you mean 'torch'?",
        "  hosts.yaml:7: unknown count 'many'. Choose from: per-host, per-gpu.",
        "  hosts.yaml:7: unknown role 'wroker'. Did you mean 'worker'?",
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("env: {A: '{indx}'}", "Did you mean {index}?"),
        ("workdir: '{nope}'", "write {{nope}}"),
        ("env: {A: {port}}", "needs quotes"),
        ("env: {A: '{host[0]}'}", "cannot take an index"),
        ("env: {A: '{worker_address[1]}'}", "from 0 to 0"),
        ("env: {A: '{worker_address[host]}'}", "must be a number"),
        ("{vars: {k: x}, env: {A: '{worker_address[k]}'}}", "index 'x'"),
        ("{matrix: {k: 0..1}, env: {A: '{worker_address[k]}'}}", "index '1'"),
        ("{env: {A: '{ps_port}'}, roles: {ps: {count: 0}, worker: }}", "the count of ps is 0"),
        ("{env: {A: '{g}'}, roles: {ps: , worker: {each: {g: [a]}}}}", "but not in ps"),
        ("roles: {worker: {done: {file: '{nope}'}}}", "unknown placeholder"),
        ("logdir: log/{index}", "shared by all processes"),
        ("vars: {port: 1}", "built-in"),
        ("vars: {worker_count: 1}", "built-in"),
        ("matrix: {lr: [1]}", "nothing uses {lr}"),
        ("matrix: {lr: []}", "empty list"),
        ("matrix: {lr: 5..1}", "backwards"),
        ("matrix:\n  lr: 1,2", "write a list"),
        ("parallel: 2", "no `matrix`"),
        ("{link: false, matrix: {k: [1]}, logdir: '{k}'}", "needs the link"),
        ("env: {CUDA_VISIBLE_DEVICES: 0}", "`cards`"),
        ("env: {ORCH_RUN: x}", "set for each process"),
        ("env: {A-B: x}", "'A-B'"),
        ('env: {A: "\\0"}', "NUL"),
        ("{env: {A: x}, secrets: A}", "also a secret"),
        ("sync: {links: {../up: /x}}", "inside the project"),
        ("sync: {exclude: [*pt]}", "in quotes"),
        ("{workdir: /x, sync: {links: {a: /b}}}", "there is none"),
        ("count: 2", "under `roles:`"),
        ("roles: {a: {after: b}, b: {after: a}}", "a after b after a"),
        ("roles: {w: , worker: }", "both have a process w-0"),
        ("roles: {tb: }", "kept for TensorBoard"),
        ("roles: {t7: }", "kept for TensorBoard"),
        ("roles: {a/b: }", "'a/b'"),
        ("roles: {ps: }", "every process is a service"),
        ("roles: {a: {count: 0}}", "count of 0"),
        ("roles: {a: {ready: {log: '('}}}", "not a regular expression"),
        ("roles: {a: {done: {}}}", "log or file"),
        ("roles: {a: {each: {x: [1], y: [1, 2]}}}", "x has 1, y has 2"),
        ("roles: {a: {each: {x: [1, 2]}, count: 3}}", "multiple of 2"),
        ("roles: {a: {each: {x: [1]}, matrix: {x: [1]}}}", "both here and from"),
        ("roles: {a: {each: {x: [1, 2]}, cards: [0]}}", "its count is 2"),
        ("roles: {a: {cards: [0], gpus: 1}}", "both `cards` and `gpus`"),
        ("roles: {a: {cards: ['z:0']}}", "not on a host"),
        ("roles: {a: {count: per-gpu, gpus: 0}}", "uses no GPU"),
        ("roles: {a: {gpus: nan}}", "fraction"),
        ("roles: {a: {port: 65535, count: 2}}", "pass the last one"),
        ("roles: {a: {hosts: z}}", "unknown host 'z'"),
        ("roles:\n  a:\n    command: >-\n      x\n        --lr 1", "starts with '--lr'"),
        ("roles:\n  a:\n    command: |\n      x $(y) --case\n      --lr 1", "starts with '--lr'"),
        ("roles:\n  a:\n    command: x \\\n      --lr 1", "drop the backslashes"),
        ("roles:\n  a:\n    command: >\n      x\\\n      --lr 1", "drop the backslashes"),
        ("roles:\n  a:\n    command: x --lr\xa01", "no-break space"),
        ("env: {TAGS: base,large}", "a comma ends the value before 'large'"),
        ("{framework: torch, roles: {a: , b: }}", "ranks of torch"),
    ],
)
def test_wrong_jobs(project, content, expected):
    content = f"{{command: x, {content[1:]}" if content[0] == "{" else f"command: x\n{content}"
    refusal = project.refusal(project.job, content)
    assert refusal.startswith("job.yaml:")
    assert expected in refusal


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"workers": "-1"}, "--workers: count must be"),
        ({"count": ["wroker=1"]}, "--count: unknown role 'wroker'"),
        ({"env": ["A"]}, "--env: 'A' has no ="),
        ({"env": ["A=1", "A=2"]}, "--env: 'A' is given twice"),
        ({"env": ["A=" + "x" * 2**17]}, "--env: A is longer than the limit"),
        ({"set": ["typo=1"]}, "--set: nothing uses {typo}"),
        ({"each": ["g=a,,b"]}, "--each: 'g' has an empty value"),
        ({"each": ["g=a,b"], "cards": "0,1,2"}, "--cards: the cards of worker number 3"),
        ({"args": "'open"}, "--args: cannot split"),
        ({"mode": "tmx"}, "--mode: unknown mode"),
        ({"name": "a\x1b[2J"}, "--name: name must be one line"),
        ({"queue": True}, "--queue: waiting for GPUs needs the link"),
        ({"command": ["{nope}"]}, "the command after --: unknown placeholder"),
    ],
)
def test_wrong_flags(project, flags, expected):
    refusal = project.refusal(project.job, "{command: x, link: false}", **flags)
    assert refusal.startswith(expected)
    assert "\x1b" not in refusal


def test_a_secret_typed_with_its_value_is_not_repeated(project):
    refusal = project.refusal(project.job, "command: x", secret=["TOKEN=hunter2"])
    assert refusal.startswith("--secret:")
    assert "hunter2" not in refusal


def test_a_secret_that_the_shell_has_expanded_is_not_repeated(project, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_hunter2")
    refusal = project.refusal(project.job, "command: x", secret=["hf_hunter2"])
    assert "with no $" in refusal and "hunter2" not in refusal


@pytest.mark.parametrize(
    "command",
    [
        "x \\\n  --lr 1",
        "options=(\n  --lr 1\n)\nx",
        "[[ -f $(x) &&\n  -f b ]] && x",
        "case $1 in\n  -v) x ;;\nesac",
        "cut -d \\  -f 1 my\\ file",
        "x 'a \\ --b\xa0c'",
    ],
)
def test_a_command_that_only_looks_like_a_slip_is_kept(project, command):
    assert project.job(json.dumps({"command": command})).roles[0].command == command


def test_placeholders_of_the_chosen_hosts_are_checked(project):
    project.write("hosts:\n  a: {env: {X: '{nope}'}}\n  b:\njob: {command: x}")
    assert "hosts.yaml:2: unknown placeholder" in project.refusal(project.load)
    assert [host.name for host in project.load(hosts="b").hosts] == ["b"]


def bomb(form):
    levels = (f"x-{n}: &a{n} " + form.format(f"*a{n - 1}, " * 9) for n in range(1, 12))
    return "\n".join(["x-0: &a0 {k: v}", *levels])


BASE = "hosts: [a]\njob:\n  command: x {k}\n  vars: {k: 0}\n  "
TOO_LARGE = {
    "file": ("#" * 2_000_000, {}),
    "nesting": ("hosts: " + "[" * 900_000, {}),
    "aliases": (bomb("[{}]"), {}),
    "merges": (bomb("{{<<: [{}]}}"), {}),
    "aliased text": (f"x-a: &a {'x' * 100_000}\nx-b: [{'*a,' * 1000}]", {}),
    "hosts": ("hosts:\n  gpu[1-999999999]:", {}),
    "hosts in two ranges": ("hosts:\n  a[1-999]b[1-999]:", {}),
    "hosts flag": ("", {"hosts": "gpu[1-999999999]"}),
    "trials": (BASE + "matrix: {k: 0..999999999}", {}),
    "trials flag": (BASE, {"matrix": ["k=0..999", "a=0..999", "b=0..999"]}),
    "count": (BASE, {"workers": "1000000000"}),
    "counts": (BASE, {"workers": "20000", "ps": "1"}),
    "counts for each host": (
        "job: {command: x, roles: {a: &r {count: per-host}, b: *r, c: *r}}",
        {"hosts": "h[1-7000]"},
    ),
    "defaults": (
        f"defaults: {{env: {{{', '.join(f'A{n}: x' for n in range(500))}}}}}\nhosts:\n"
        + "".join(f"  h{n}: {{env: {{B: x}}}}\n" for n in range(201)),
        {},
    ),
    "each": (BASE, {"each": ["k=0..999999999"]}),
    "role matrix": (BASE + "roles: {a: {matrix: {k: 0..99999, j: 0..99999}}}", {}),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_limits_are_met_before_memory_is_spent(project, case):
    content, flags = TOO_LARGE[case]
    project.write(content)
    tracemalloc.start()
    try:
        refusal = project.refusal(project.load, **flags)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "limit" in refusal
    assert peak < 20_000_000


KEYS = [*JOB.keys, *JOB.elsewhere, "worker", "k", "log", "file", "links", "args", "<<"]
WORDS = ["", "~", "0", "2", "0..2", "no", "worker", "per-gpu", "torch", "'{k}'", "'{ps_port[k]}'"]


def mappings(values):
    pairs = st.dictionaries(st.sampled_from(KEYS), values, max_size=4)
    return pairs.map(lambda found: "{" + ", ".join(f"{k}: {v}" for k, v in found.items()) + "}")


VALUES = st.recursive(
    st.sampled_from(WORDS),
    lambda inner: mappings(inner) | st.lists(inner, max_size=2).map(lambda x: f"[{','.join(x)}]"),
    max_leaves=5,
)


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(mappings(VALUES), mappings(VALUES), st.sampled_from([{}, {"ps": "1"}, {"each": ["k=0"]}]))
def test_any_job_loads_or_is_refused_with_a_place(project, job, role, flags):
    content = f"<<: [{job}, {{command: x, roles: {{worker: {role}}}}}]"
    try:
        assert project.job(content, **flags).roles
    except BadInput as error:
        assert "job.yaml:1: " in error.message or "--" in error.message
