import pytest

from orchestrator.config.inventory import load_inventory
from orchestrator.core.model.job import Host

LAB = """\
x-big: &big {tags: [a100], slots: 4}
defaults:
  setup: source venv
  env: {A: one, B: two}
hosts:
  010:
  no: {<<: *big, slots: 2, env: {B: null}}
  gpu[1-3]: {<<: *big, ssh: "me@{host}.lab", gpus: [2, 3]}
  login: {slurm: }
"""


def load(project, content):
    project.write(content)
    return load_inventory(None, project.folder)


def names(hosts):
    return [host.name for host in hosts]


def test_defaults_anchors_and_ranges(project):
    hosts = {host.name: host for host in load(project, LAB).hosts}
    assert list(hosts) == ["010", "no", "gpu1", "gpu2", "gpu3", "login"]
    assert hosts["010"] == Host("010", setup="source venv", env={"A": "one", "B": "two"})
    assert (hosts["no"].slots, hosts["no"].env) == (2, {"A": "one", "B": None})
    assert (hosts["gpu2"].destination, hosts["gpu2"].gpus) == ("me@gpu2.lab", ["2", "3"])
    assert hosts["login"].slurm == {}


@pytest.mark.parametrize(
    "saved",
    [LAB.encode("utf-8-sig"), LAB.encode("utf-16"), LAB.replace("\n", "\r\n"), f"---\n{LAB}---\n"],
)
def test_other_ways_of_saving_read_the_same(project, saved):
    assert load(project, saved).hosts == load(project, LAB).hosts


def test_selection_keeps_the_order_given(project):
    inventory = load(project, LAB)
    assert names(inventory.select("gpu[3,1],login,@a100")) == [
        "gpu3",
        "gpu1",
        "login",
        "no",
        "gpu2",
    ]
    assert inventory.select(None) == inventory.hosts


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("logn", "Did you mean 'login'?"),
        ("@a10", "Did you mean '@a100'?"),
        ("", "no hosts"),
        ("gpu[1-9]", "unknown hosts 'gpu[4-9]'"),
    ],
)
def test_wrong_selection(project, expression, expected):
    assert expected in project.refusal(load(project, LAB).select, expression)


def test_without_a_file_names_are_destinations(project):
    inventory = load_inventory(None, project.folder)
    assert inventory.path is None
    assert inventory.select("me@box:2222") == [Host("me@box:2222")]
    assert "there is no hosts.yaml" in project.refusal(inventory.select, None)


def test_a_file_without_hosts_gives_its_defaults_to_any_name(project):
    assert load(project, "defaults: {root: ~}").select("box") == [Host("box", root="~")]


def test_a_wrong_job_does_not_hide_the_hosts(project):
    inventory = load(project, "hosts: [a]\njob: {name: 3.10, x: 1, x: *gone, env: !!set {}}")
    assert (names(inventory.hosts), inventory.job_name) == (["a"], "3.10")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("hosts:\n  a:\n  a:", "hosts.yaml:3: 'a' is given twice, first on line 2"),
        ("hosts:\n  g[1-3]:\n  g2:", "hosts.yaml:3: host g2 is given twice, first on line 2"),
        ("hosts:\n- a\n- a", "hosts.yaml:3: host a is given twice"),
        ("hosts:\n\ta:", "hosts.yaml:2: a tab"),
        ("hosts:\n  a: {gpus: 0}", "hosts.yaml:2: gpus must be a list of cards"),
        ("hosts:\n  a: {gpus: [1, 1]}", "twice"),
        ("hosts:\n  a: {slot: 1}", "Did you mean 'slots'?"),
        ("hosts:\n  a: {user: me}", "ssh: USER@HOST:PORT"),
        ("hosts:\n  a: {local: true, ssh: b}", "not reached by `ssh`"),
        ("hosts:\n  a: {ssh: -oProxyCommand=x}", "~/.ssh/config"),
        ("hosts:\n  a: {address: 'box:22'}", "without a port"),
        ("hosts:\n  a: {slurm: {--time: 1}}", "without leading dashes"),
        ('hosts:\n  a: {slurm: {time: "1\\nrm x"}}', "one line"),
        ("hosts:\n  ../a:", "hosts.yaml:2: '../a' cannot be a host's name"),
        ("hosts: [gpu[1-4]]", "needs quotes"),
        ("hosts: [a]\n---\nhosts: [b]", "hosts.yaml:3: a second YAML document"),
        ("hosts: !!python/object/apply:os.getcwd []", "as a tag"),
        ("hosts: &a [*a]", "no anchor"),
        ("hosts: [a]\ncommand: x", "belongs under `job:`"),
        ("```yaml\nhosts: [a]\n```", "hosts.yaml:1: a Markdown fence"),
        ("hosts:\xa0a\ndefaults:", "hosts.yaml:1: a no-break space"),
        ("hosts:\xa0a\n# a note\n\ndefaults:", "hosts.yaml:1: a no-break space"),
        ("defaults:\n  root:\xa0x", "No-break spaces"),
        ("- a", "must be a mapping"),
        ("hosts: [a]\n# café".encode("latin-1") + b"\n", "hosts.yaml:2: this is not UTF-8"),
    ],
)
def test_refusals(project, content, expected):
    assert expected in project.refusal(load, project, content)


def test_an_anchor_among_hosts_or_roles_is_not_one_of_them(project):
    request = project.load("""
        hosts:
          x-common: &common {slots: 2}
          a: {<<: *common}
          x-ray: {}
        job:
          command: x
          roles: {x-base: &base {restarts: 2}, worker: {<<: *base}}
    """)
    assert [(host.name, host.slots) for host in request.hosts] == [("a", 2), ("x-ray", None)]
    assert [(role.name, role.restarts) for role in request.job.roles] == [("worker", 2)]
