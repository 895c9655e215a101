"""`orch clean`: show the ended runs, ask, and delete their folders."""

from orchestrator.cli.parse import Options
from orchestrator.cli.ui.cells import Cell, Styled
from orchestrator.cli.ui.console import Console
from orchestrator.cli.ui.prompts import require_consent
from orchestrator.cli.ui.status_view import state_cell
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import folded
from orchestrator.config.host_ranges import fold
from orchestrator.core.text import duration, first_few, plural, size
from orchestrator.ops.clean import Cleaner, CleanPlan, Item, PullState, Scope

_RUNS_NAMED = 5


def run(desk: Desk, console: Console, options: Options) -> int:
    older_than = options.seconds("older-than") or 0
    scope = Scope(
        options.text("hosts"), options.text("run"), older_than, options.on("all-projects")
    )
    cleaner = Cleaner(desk, scope)
    shown = cleaner.survey()
    survey = shown
    deletes = bool(survey.doomed or survey.spare) and not desk.dry
    if not console.is_json or (deletes and not options.on("yes")):
        _show(console, survey, scope)
    if deletes:
        if not options.on("yes"):
            question = f"{_loss_warning(survey)}Delete {_amount(survey)}?"
            require_consent(desk, question, "nothing was deleted")
        survey = cleaner.delete(shown)
    if console.is_json:
        console.json(_as_json(survey, desk.dry))
    elif deletes or survey.doomed or survey.spare:
        _show_kept(console, survey.kept[len(shown.kept) :])
        console.out(f"{'Would delete' if desk.dry else 'Deleted'} {_amount(survey)}.")
    else:
        console.out("There is nothing to delete.")
    if survey.errors:
        raise folded(survey.errors)
    return int(bool(scope.run and survey.kept))


def _as_json(survey: CleanPlan, dry: bool) -> dict[str, object]:
    return {
        "dry_run": dry,
        "deleted": survey.doomed,
        "kept": survey.kept,
        "of_others": [
            {"run": item.run, "deployed_by": item.deployed_by} for item in survey.of_others
        ],
        "cache_bytes": survey.spare,
        "unreachable": {name: error.message for name, error in survey.errors.items()},
    }


def _show(console: Console, survey: CleanPlan, scope: Scope) -> None:
    if survey.doomed and not console.is_json:
        header = ("RUN", "STATE", "UNCHANGED", "SIZE", "PULLED", "HOSTS")
        console.table(header, [_row(item) for item in survey.doomed])
    elif survey.doomed:
        for item in survey.doomed:
            console.say(f"{item.run}  {size(item.size)}  pulled: {_pulled_text(item)}")
    for item in survey.doomed:
        # When a run is found by its name, the look-up has said who deployed it.
        was_mentioned = scope.run and item.state
        if item.deployed_by and not was_mentioned:
            console.say(f"{item.run} was deployed by {item.deployed_by}")
    _show_kept(console, survey.kept)
    if count := survey.of_other_projects:
        console.note(f"Other projects' ended runs ({count}) are kept; --all-projects adds them.")
    if count := len(survey.of_others):
        console.note(f"Other desks' runs ({count}) are kept; `--run ID` deletes one.")
        # `runs` lists the others, but not what a deploy left when it broke off.
        for item in survey.of_others:
            if item.state is None or count <= _RUNS_NAMED or console.is_verbose:
                console.note(f"  {item.run}, deployed by {item.deployed_by}")


def _show_kept(console: Console, kept: list[Item]) -> None:
    for item in kept:
        console.say(Styled("kept: ", "yellow"), f"{item.run}: {item.kept}")


def _row(item: Item) -> list[Cell]:
    state = state_cell(item.state) if item.state else Styled("never started", "dim")
    pulled = Styled(_pulled_text(item), "dim" if item.pulled is PullState.ALL else "yellow")
    return [item.run, state, duration(item.idle), size(item.size), pulled, fold(item.hosts)]


def _pulled_text(item: Item) -> str:
    if item.pulled is PullState.PART:
        return f"all but {plural(item.unpulled_files, 'file')}"
    return str(item.pulled.value)


def _amount(survey: CleanPlan) -> str:
    parts = []
    if survey.doomed:
        total = sum(item.size for item in survey.doomed)
        parts.append(f"{plural(len(survey.doomed), 'run')} ({size(total)})")
    if survey.spare:
        parts.append(f"{size(survey.spare)} of cached code")
    return " and ".join(parts) or "nothing"


def _loss_warning(survey: CleanPlan) -> str:
    """The table may be long, or sent to a file, so the question repeats what matters most."""
    runs = [item.run for item in survey.doomed if item.pulled is not PullState.ALL]
    if not runs:
        return ""
    names = first_few(runs, _RUNS_NAMED)
    return f"Outputs that were never pulled would be lost, in {names}.\n"
