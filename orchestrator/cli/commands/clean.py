from orchestrator.cli.parse import Options
from orchestrator.cli.ui.console import Cell, Console, Styled
from orchestrator.cli.ui.status_view import state_cell
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import folded
from orchestrator.config.host_ranges import fold
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.text import duration, size
from orchestrator.ops.clean import Cleaner, CleanPlan, Item, PullState, Scope

_RUNS_NAMED = 5


def run(desk: Desk, console: Console, options: Options) -> int:
    older_than = options.seconds("older-than") or 0
    scope = Scope(
        options.text("hosts"), options.text("run"), older_than, options.on("all-projects")
    )
    cleaner = Cleaner(desk, scope)
    survey = shown = cleaner.survey()
    deletes = bool(survey.doomed or survey.spare) and not desk.dry
    if not console.is_json or (deletes and not options.on("yes")):
        _show(console, survey, scope)
    if deletes:
        _confirm(desk, options, survey)
        survey = cleaner.delete(shown)
    if console.is_json:
        console.json(
            {
                "dry_run": desk.dry,
                "deleted": survey.doomed,
                "kept": survey.kept,
                "of_others": [
                    {"run": item.run, "deployed_by": item.deployed_by} for item in survey.of_others
                ],
                "cache_bytes": survey.spare,
                "unreachable": {name: error.message for name, error in survey.errors.items()},
            }
        )
    elif deletes or survey.doomed or survey.spare:
        _show_kept(console, survey.kept[len(shown.kept) :])
        console.out(f"{'Would delete' if desk.dry else 'Deleted'} {_amount(survey)}.")
    else:
        console.out("There is nothing to delete.")
    if survey.errors:
        raise folded(survey.errors)
    return int(bool(scope.run and survey.kept))


def _show(console: Console, survey: CleanPlan, scope: Scope) -> None:
    if survey.doomed and not console.is_json:
        header = ("RUN", "STATE", "UNCHANGED", "SIZE", "PULLED", "HOSTS")
        console.table(header, [_row(item) for item in survey.doomed])
    elif survey.doomed:
        for item in survey.doomed:
            console.say(f"{item.run}  {size(item.size)}  pulled: {_pulled(item)}")
    for item in survey.doomed:
        is_told = scope.run and item.state  # Finding a run by its name has said so already.
        if item.deployed_by and not is_told:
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
    pulled = Styled(_pulled(item), "dim" if item.pulled is PullState.ALL else "yellow")
    return [item.run, state, duration(item.idle), size(item.size), pulled, fold(item.hosts)]


def _pulled(item: Item) -> str:
    if item.pulled is PullState.PART:
        files = "1 file" if item.unpulled_files == 1 else f"{item.unpulled_files:,} files"
        return f"all but {files}"
    return str(item.pulled.value)


def _amount(survey: CleanPlan) -> str:
    count, total = len(survey.doomed), size(sum(item.size for item in survey.doomed))
    parts = [f"{count} run{'s' * (count > 1)} ({total})"] * bool(count)
    parts += [f"{size(survey.spare)} of cached code"] * bool(survey.spare)
    return " and ".join(parts) or "nothing"


def _confirm(desk: Desk, options: Options, survey: CleanPlan) -> None:
    if options.on("yes"):
        return
    if desk.prompts is None:
        raise BadInput("nothing was deleted, as there is no terminal to ask on", "Add --yes.")
    if not desk.prompts.confirm(f"{_losses(survey)}Delete {_amount(survey)}?"):
        raise OrchestratorError("nothing was deleted")


def _losses(survey: CleanPlan) -> str:
    """The table may be long, or sent to a file, so the question repeats what matters most."""
    runs = [item.run for item in survey.doomed if item.pulled is not PullState.ALL]
    if not runs:
        return ""
    names = ", ".join(runs[:_RUNS_NAMED])
    if len(runs) > _RUNS_NAMED:
        names += f" and {len(runs) - _RUNS_NAMED:,} more"
    return f"Outputs that were never pulled would be lost, in {names}.\n"
