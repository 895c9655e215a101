"""Which functions a desk may call."""

import pytest

from orchestrator.agent.rpc import clock
from orchestrator.agent.server import find_handler


def test_a_function_in_rpc_is_found():
    assert find_handler("orchestrator.agent.rpc.clock", "clock") is clock.clock


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("orchestrator.agent.state.locks", "for_resume"),
        ("orchestrator.agent.rpc.kill", "_is_among"),
        ("orchestrator.agent.rpc.kill", "process_names"),  # It is only imported there.
    ],
)
def test_any_other_is_refused(module, name):
    with pytest.raises(LookupError, match="not a function of agent/rpc"):
        find_handler(module, name)
