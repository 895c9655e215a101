import ast
from pathlib import Path

import orchestrator
from orchestrator.backends import choose
from orchestrator.backends.slurm.backend import SlurmBackend
from orchestrator.backends.ssh.backend import SshBackend
from orchestrator.core.model.job import Host

PACKAGE = Path(orchestrator.__file__).parent


def test_any_login_node_means_slurm_even_with_no_options():
    assert isinstance(choose.for_hosts([Host("a"), Host("b")]), SshBackend)
    assert isinstance(choose.for_hosts([Host("a"), Host("b", slurm={})]), SlurmBackend)


def test_no_verb_asks_which_backend_it_has():
    """import-linter sees imports, but not a look at `entry.is_slurm` or `host.slurm`."""
    paths = [path for name in ("cli", "ops", "lookup") for path in (PACKAGE / name).rglob("*.py")]
    asks = []
    for path in [*paths, PACKAGE / "api.py"]:
        for node in ast.walk(ast.parse(path.read_text())):
            is_flag = isinstance(node, ast.Attribute) and node.attr == "is_slurm"
            is_test = isinstance(node, ast.Compare) and ast.unparse(node.left).endswith(".slurm")
            if is_flag or is_test:
                asks.append(f"{path}:{node.lineno}")
    assert not asks
