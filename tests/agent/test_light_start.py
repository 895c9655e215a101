"""What keeps a deploy cheap. Its speed is in the benchmarks."""

import sys
from pathlib import Path

import pytest

from tests.support.hosts import finish
from tests.support.jobs import job
from tests.support.pythons import CHECKOUT
from tests.support.sshd import free_port
from tests.support.wait import until

IMPORTS = """\
import sys; sys.path.insert(0, ".")
from orchestrator.agent import server
from orchestrator.agent.rpc import kill
from orchestrator.agent.rpc.deploy import launch, probe
from orchestrator.agent.supervisor import head, supervisor, tls
print(*sys.modules)
"""


def test_a_host_imports_none_of_the_slow_modules():
    imported = finish([sys.executable, "-ISBc", IMPORTS], cwd=CHECKOUT).stdout.split()
    assert "ssl" in imported
    assert not {"asyncio", "logging", "pathlib"} & {*imported}


@pytest.mark.parametrize(
    ("verb", "unneeded"),
    [
        ("logs", {"core.model.plan", "core.wire.messages"}),
        ("kill", {"core.model.plan", "agent.wrapper"}),
        ("status", {"core.model.plan", "agent.tensorboard", "agent.system.nvidia"}),
    ],
)
def test_a_quick_verb_imports_only_what_it_needs(verb, unneeded):
    modules = f"orchestrator.agent.server, orchestrator.agent.rpc.{verb}"
    code = f"import sys; sys.path.insert(0, '.'); import {modules}; print(*sys.modules)"
    imported = finish([sys.executable, "-ISBc", code], cwd=CHECKOUT).stdout.split()
    assert f"orchestrator.agent.rpc.{verb}" in imported
    assert not {f"orchestrator.{name}" for name in unneeded} & {*imported}


@pytest.mark.skipif(not Path("/proc/self/autogroup").exists(), reason="a kernel without autogroups")
def test_tensorboard_has_low_priority_only_while_the_job_starts(local_desk):
    def niceness(name):
        wrappers = [p.outer_pid for p in local_desk.processes() if p.name == f"orch:{name}"]
        return [Path(f"/proc/{pid}/autogroup").read_text().split()[-1] for pid in wrappers]

    local_desk.inventory(job(workers=1, tensorboard={"port": free_port()}))
    local_desk.spawn("deploy")
    until(lambda: niceness("tb") == ["19"] and niceness("w-0"))
    assert set(niceness("w-0")) == {"0"}  # until it has run bash, its child has the same name
    until(lambda: niceness("tb") == ["0"])
