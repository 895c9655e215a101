"""`orch clean`: show the ended runs, ask, and delete their folders."""

from orchestrator.cli.parse import Options
from orchestrator.cli.ui.cells import Cell, Styled
from orchestrator.cli.ui.console import Console
from orchestrator.cli.ui.prompts import require_consent
from orchestrator.cli.ui.status_view import state_cell
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import combine_errors
from orchestrator.core.ranges import fold
from orchestrator.core.text import duration, first_few, plural, size
from orchestrator.lookup.without import leave_out
from orchestrator.ops.clean.cleaner import Cleaner
from orchestrator.ops.clean.plan import CleanPlan, PullState, RunFolder, Scope

_RUNS_NAMED = 5


def run(desk: Desk, console: Console, options: Options) -> int:
    older_than = options.seconds("older-than") or 0
    scope = Scope(
        options.text("hosts"), options.text("run"), older_than, options.on("all-projects")
    )
    leave_out(desk, options.text("without"))
    cleaner = Cleaner(desk, scope)
    shown = cleaner.plan(counts_unpulled=console.is_json)
    plan = shown
    deletes = bool(plan.deletable or plan.cache_bytes) and not desk.dry
    if not console.is_json or (deletes and not options.on("yes")):
        _show(console, plan, scope)
    if deletes:
        if not options.on("yes"):
            question = f"{_loss_warning(plan)}Delete {_amount(plan)}?"
            require_consent(desk, question, "nothing was deleted")
        plan = cleaner.delete(shown)
    if console.is_json:
        console.json(_as_json(plan, desk.dry))
    elif deletes or plan.deletable or plan.cache_bytes:
        _show_kept(console, plan.kept[len(shown.kept) :])
        console.out(f"{'Would delete' if desk.dry else 'Deleted'} {_amount(plan)}.")
    else:
        console.out("There is nothing to delete.")
    if plan.errors:
        raise combine_errors(plan.errors)
    return int(bool(scope.run and plan.kept))


def _as_json(plan: CleanPlan, dry: bool) -> dict[str, object]:
    return {
        "dry_run": dry,
        "deleted": plan.deletable,
        "kept": plan.kept,
        "of_others": [
            {"run": item.run, "deployed_by": item.deployed_by} for item in plan.of_others
        ],
        "cache_bytes": plan.cache_bytes,
        "unreachable": {name: error.message for name, error in plan.errors.items()},
    }


def _show(console: Console, plan: CleanPlan, scope: Scope) -> None:
    if plan.deletable and not console.is_json:
        header = ("RUN", "STATE", "UNCHANGED", "SIZE", "PULLED", "HOSTS")
        console.table(header, [_row(item) for item in plan.deletable], wraps=True)
    elif plan.deletable:
        for item in plan.deletable:
            console.say(f"{item.run}  {size(item.size)}  pulled: {_pulled_text(item)}")
    for item in plan.deletable:
        # When a run is found by its name, the look-up has said who deployed it.
        was_mentioned = scope.run and item.state
        if item.deployed_by and not was_mentioned:
            console.say(f"{item.run} was deployed by {item.deployed_by}")
        if item.left_out:
            console.say(
                f"{item.run}: the logs and outputs of what ran on {fold(item.left_out)} were only "
                "there. A host that is not reached keeps them."
            )
    _show_kept(console, plan.kept)
    if count := plan.of_other_projects:
        console.note(f"Other projects' ended runs ({count}) are kept; --all-projects adds them.")
    if count := len(plan.of_others):
        console.note(f"Other desks' runs ({count}) are kept; `--run ID` deletes one.")
        # `runs` lists the others, but not what a deploy left when it broke off.
        for item in plan.of_others:
            if item.state is None or count <= _RUNS_NAMED or console.is_verbose:
                console.note(f"  {item.run}, deployed by {item.deployed_by}")


def _show_kept(console: Console, kept: list[RunFolder]) -> None:
    for item in kept:
        console.say(Styled("kept: ", "yellow"), f"{item.run}: {item.kept}")


def _row(item: RunFolder) -> list[Cell]:
    state = state_cell(item.state) if item.state else Styled("never started", "dim")
    pulled = Styled(_pulled_text(item), "dim" if item.pulled is PullState.ALL else "yellow")
    return [item.run, state, duration(item.idle), size(item.size), pulled, fold(item.hosts)]


def _pulled_text(item: RunFolder) -> str:
    if item.pulled is PullState.PART:
        return f"all but {plural(item.unpulled_files, 'file')}"
    return str(item.pulled.value)


def _amount(plan: CleanPlan) -> str:
    parts = []
    if plan.deletable:
        total = sum(item.size for item in plan.deletable)
        parts.append(f"{plural(len(plan.deletable), 'run')} ({size(total)})")
    if plan.cache_bytes:
        parts.append(f"{size(plan.cache_bytes)} of cached code, packages and unfinished transfers")
    return " and ".join(parts) or "nothing"


def _loss_warning(plan: CleanPlan) -> str:
    """The table may be long, or sent to a file, so the question repeats what matters most."""
    runs = [item.run for item in plan.deletable if item.pulled is not PullState.ALL]
    if not runs:
        return ""
    names = first_few(runs, _RUNS_NAMED)
    return f"Outputs that were never pulled would be lost, in {names}.\n"
