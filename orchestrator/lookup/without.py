"""Read --without, which names the hosts that a command gives up."""

from contextlib import suppress
from pathlib import Path

from orchestrator.backends import choose
from orchestrator.backends.base import Run
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.config.inventory import Inventory
from orchestrator.config.problems import Place, Problems
from orchestrator.core.errors import BadInput
from orchestrator.core.ranges import fold


def leave_out(desk: Desk, expression: str | None) -> None:
    """Have the command do without these hosts. One may be gone from the inventory already."""
    if expression is None:
        return
    known = {host.name: host for entry in run_index.entries() for host in entry.hosts}
    with suppress(BadInput):
        known |= {host.name: host for host in desk.inventory.hosts}
    problems = Problems()
    inventory = Inventory(Path("this desk"), list(known.values()))
    chosen = inventory.choose(expression, Place("--without"), problems)
    backends = [choose.for_hosts([host]) for host in known.values()]
    if problems and known and all(backend.uses_login_node for backend in backends):
        raise _not_for_slurm()  # The name may be a node's.
    problems.raise_any()
    desk.without = {host.name for host in chosen}


def require_own_hosts(run: Run) -> None:
    """Raise if --without names a host that this run has never had."""
    entry = run.entry
    if run.desk.without and choose.for_run(entry).uses_login_node:
        raise _not_for_slurm()
    names = [host.name for host in entry.hosts]
    if unknown := run.desk.without.difference(names, entry.given_up):
        raise BadInput(
            f"--without: {entry.run} has no host {fold(sorted(unknown))}",
            f"Its hosts are {fold(names)}.",
        )


def _not_for_slurm() -> BadInput:
    return BadInput(
        "--without is for SSH hosts, and on a cluster Slurm chooses the nodes",
        "Leave it out: Slurm uses no node that is down. A new deploy can `exclude` one.",
    )
