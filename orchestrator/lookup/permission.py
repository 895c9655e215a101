"""Decide whether a command may change a run. People may share an account, and so see all runs."""

from orchestrator.backends.base import Run
from orchestrator.client import run_index
from orchestrator.client.ownership import deployed_by, describe_run, is_of_this_desk, is_own
from orchestrator.core.errors import BadInput


def may_change(run: Run, word: str | None) -> bool:
    """Tell whether a run that was found by `word` may be ended, started again or deleted."""
    desk = run.desk
    entry = run.entry
    if is_own(desk, entry) or word == entry.run:
        return True
    if word != entry.name or not is_of_this_desk(entry):
        return False
    # Whoever types the name that a deploy from here would have means a run from here.
    try:
        return word not in (desk.project.name, desk.inventory.job_name)
    except BadInput:  # A run can be read even if the inventory is broken.
        return False


def check_may_change(run: Run, word: str | None) -> None:
    """Raise unless the run may be changed. Warn if it may, but was deployed from elsewhere."""
    if not may_change(run, word):
        raise not_own_error(run.entry)
    if not is_own(run.desk, run.entry):
        run.desk.reporter.warning(f"{run.entry.run} was deployed by {deployed_by(run.entry)}")


def not_own_error(entry: run_index.Entry) -> BadInput:
    return BadInput(
        f"{describe_run(entry)}, is not of this desk and folder, so it was left alone",
        f"If you do mean it, name it by its id: {entry.run}",
    )
