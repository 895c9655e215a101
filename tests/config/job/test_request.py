import pytest

from orchestrator.core.model.job import PER_HOST, Framework, Mode, Role, Sync, TensorBoard


def having(job, attribute):
    return [role.name for role in job.roles if getattr(role, attribute)]


def test_the_smallest_job(project):
    request = project.load(hosts="box", command=["python", "x.py"])
    assert request.job.roles == [Role("worker", ["python", "x.py"], count=PER_HOST, stall=None)]
    assert (request.job.name, request.project) == ("proj", project.folder)


def test_text_stays_as_typed(project):
    typed = ["010", "no", "3.10", "1e-4", "12:00:00", "~", "null"]
    job = project.job(f"name: 1.10\ncommand: [{', '.join(typed)}]\nenv: {{A: 010, B: null, C: ''}}")
    assert (job.name, job.roles[0].command) == ("1.10", typed)
    assert job.env == {"A": "010", "B": None, "C": ""}


def test_job_keys(project):
    job = project.job("""
        job:
          command: x {lr}
          mode: nohup
          grace: 2m
          sync: {exclude: "*.pt", max_size: 1 GB, links: {data: /mnt/data}}
          tensorboard: {port: 6006, args: --title 'a b'}
          matrix: {lr: [1e-3, 08..10, "1..2"]}
          parallel: 2
    """)
    assert (job.mode, job.grace, job.parallel) == (Mode.NOHUP, 120, 2)
    assert job.sync == Sync(["*.pt"], [], 10**9, {"data": "/mnt/data"})
    assert job.tensorboard == TensorBoard(6006, ["--title", "a b"])
    assert job.matrix == {"lr": ["1e-3", "08", "09", "10", "1..2"]}
    assert project.job("{command: x, tensorboard: off}").tensorboard is None


def test_a_role_replaces_setup_and_merges_env_and_vars(project):
    job = project.job("""
        command: x
        setup: outer
        env: {A: a, B: b}
        vars: {u: 1, v: 2}
        roles:
          ps: {setup: "", env: {B: c}, vars: {v: 3}, ready: port}
          worker: {after: ps, ready: {log: up}, done: {file: end}, gpus: 0.25}
    """)
    ps, worker = job.roles
    assert (ps.setup, ps.env, ps.vars) == ("", {"A": "a", "B": "c"}, {"u": "1", "v": "3"})
    assert (ps.gpus, ps.ready_port) == (0, True)
    assert (worker.setup, worker.after, worker.gpus) == ("outer", ["ps"], 0.25)
    assert (worker.ready_log, worker.done_file) == ("up", "end")


@pytest.mark.parametrize(
    ("content", "framework", "services", "ranks", "stoppers"),
    [
        ("roles: {worker: }", "none", "", "", ""),
        ("roles: {ps: , worker: }", "tensorflow", "ps", "", "ps"),
        ("roles: {ps: {count: 0}, worker: }", "none", "ps", "", "ps"),
        ("roles: {chief: , ps: , worker: }", "tensorflow", "ps worker", "", "chief ps"),
        ("framework: tensorflow\nroles: {chief: , worker: , evaluator: }", "tensorflow", "",
         "chief worker", "chief worker"),
        ("framework: torch\nroles: {worker: , eval: }", "torch", "", "worker", "worker"),
        ("framework: jax\nroles: {db: {service: yes}, fit: }", "jax", "db", "fit", "fit"),
        ("framework: jax\nroles: {worker: {on_failure: continue}}", "jax", "", "worker", ""),
    ],
)  # fmt: skip
def test_lifecycle_defaults(project, content, framework, services, ranks, stoppers):
    job = project.job(f"command: x\n{content}")
    assert job.framework is Framework(framework)
    assert having(job, "service") == services.split()
    assert having(job, "collective") == ranks.split()
    assert having(job, "stops_on_failure") == stoppers.split()


@pytest.mark.parametrize(
    ("flags", "count", "fills_gpus"),
    [
        ({}, 1, False),
        ({"hosts": "a,b"}, PER_HOST, False),
        ({"hosts": "a,b", "framework": "torch"}, PER_HOST, True),
        ({"framework": "torch", "gpus": "0"}, 1, False),
        ({"framework": "torch", "workers": "3"}, 3, False),
        ({"hosts": "a,b", "framework": "torch", "matrix": ["k=1,2"]}, 1, False),
        ({"hosts": "a,b", "each": ["k=0..2"]}, 3, False),
        ({"each": ["k=x,y"], "workers": "4"}, 4, False),
        ({"cards": "0,b:1"}, 2, False),
    ],
)
def test_worker_count(project, flags, count, fills_gpus):
    (worker,) = project.job("{command: 'x {k}', vars: {k: 0}}", **flags).roles
    assert (worker.count, worker.fills_gpus) == (count, fills_gpus)


POPULATION = """
    roles:
      trainer: {command: "t {id}", each: {id: 0..1}, hosts: [a, c]}
      actor:
        command: a {trainer_address[id]} {enemy}
        matrix: {id: 0..1, enemy: [x, y]}
        after: trainer
"""


def test_a_population(project):
    trainer, actor = project.job(POPULATION, hosts="c,b").roles
    assert (trainer.count, trainer.hosts) == (2, ["c"])
    assert [row["id"] + row["enemy"] for row in actor.values] == ["0x", "0y", "1x", "1y"]
    assert project.job(POPULATION, count=["actor=0"]).role("actor").count == 0


def test_flags_win_over_the_job_and_its_roles(project):
    job = project.job(
        """
        command: x {v}
        secrets: [ONE]
        roles:
          fit: {setup: old, vars: {v: old}, env: {E: old, F: kept}, cards: [0, 1]}
        """,
        setup="new", set=["v=a=b"], env=["E=null"], secret=["TWO"], args="-k 'a b'",
        ps="2", gpus="2", name="null",
    )  # fmt: skip
    ps, fit = job.roles
    assert (ps.name, ps.count, ps.gpus, fit.gpus, fit.cards) == ("ps", 2, 0, 2, [])
    assert (fit.setup, fit.vars, fit.env) == ("new", {"v": "a=b"}, {"E": "null", "F": "kept"})
    assert (job.name, job.secrets, job.args) == ("null", ["ONE", "TWO"], ["-k", "a b"])


def test_a_flag_changes_one_of_two_roles_that_share_an_anchor(project):
    job = project.job("command: x\nroles: {a: &r {count: 2}, b: *r}", count=["a=5"])
    assert [role.count for role in job.roles] == [5, 2]


def test_words_after_the_dashes_replace_command_and_roles(project):
    job = project.job("command: x\nsetup: s\nroles: {ps: , worker: }", command=["y", "{index}"])
    assert job.roles == [Role("worker", ["y", "{index}"], setup="s", stall=None)]


def test_a_command_is_asked_for_only_when_it_alone_is_missing(project):
    assert project.load(hosts="a", ask=lambda: "typed").job.roles[0].command == "typed"
    assert "no command" in project.refusal(project.load, hosts="a")
    assert "--workers" in project.refusal(project.load, hosts="a", workers="x", ask=pytest.fail)
    assert project.load(hosts="a", command=["x"], ask=pytest.fail).job.roles[0].command == ["x"]


@pytest.mark.parametrize(
    "line",
    [
        """x ${HOME} '{"a": 1}' {{print}} {a,b} {} {worker_hosts} {worker_port[0]} {args}""",
        "x \\\n  --flag",
        "a=(\n --flag\n)",
        "x 'one\n--two'",
    ],
)
def test_lines_that_only_look_wrong(project, line):
    assert project.load(hosts="a", ask=lambda: line).job.roles[0].command == line
