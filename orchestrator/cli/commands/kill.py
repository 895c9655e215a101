from orchestrator.backends.base import Killed
from orchestrator.cli.parse import Options
from orchestrator.cli.ui.console import Console, Styled
from orchestrator.client.desk import Desk
from orchestrator.core.wire.messages import StopOptions
from orchestrator.ops import kill


def run(desk: Desk, console: Console, options: Options) -> int:
    stop_options = StopOptions(
        options.seconds("grace"), kill.signal_named(options.text("signal") or "TERM")
    )
    targets = kill.targets(desk, options.word, options.text("run"), options.on("all"))
    if options.next_task and not (options.word or options.on("all")):
        kill.refuse_if_a_name(targets, options.next_task)
    results = [kill.kill(target, stop_options) for target in targets]
    if console.is_json:
        console.json({"signal": stop_options.signal, "dry_run": desk.dry, "runs": results})
    elif not results:
        console.out("This project has no live run from this desk and folder.")
    for target, result in zip(targets, results, strict=True):
        if console.is_json:
            break
        names = ", ".join(result.processes) or "no process"
        if desk.dry:
            if result.processes or not result.cancelled:
                console.out(f"Would send {stop_options.signal} to {names} of {result.run}.")
            if result.cancelled:
                console.out(f"Would keep {_brief(result.cancelled)} of {result.run} from starting.")
        elif stop_options.signal not in kill.ENDING_SIGNALS:
            console.out(f"Sent {stop_options.signal} to {names} of {result.run}.")
            _report_trouble(console, result)
        else:
            report(console, result, None if target.is_whole else target.selection.word)
    return int(not all(result.is_complete for result in results))


def report(console: Console, killed: Killed, part: str | None = None) -> None:
    """`part` is what was named of the run, if not all of it was to end."""
    done = _what_ended(killed)
    console.out(f"{done}; nothing is left." if killed.is_complete else f"{done}, but:")
    _report_trouble(console, killed)
    if killed.unreachable:
        what = f"{part} --run {killed.run}" if part else killed.run
        advice = (
            f"Once they can be reached, `orch kill {what}` finishes it, as does any other verb."
        )
        console.say(console.advice(advice))


def _what_ended(killed: Killed) -> str:
    count = len(killed.processes)
    names = ", ".join(killed.processes) if count <= 3 else f"{count} processes"
    if count and killed.cancelled:
        return f"Killed {names} of {killed.run}, and kept {_brief(killed.cancelled)} from starting"
    if killed.cancelled:
        return f"Kept {_brief(killed.cancelled)} of {killed.run} from starting"
    return f"Killed {names} of {killed.run}" if count else f"Nothing to kill in {killed.run}"


def _brief(names: list[str]) -> str:
    first = ", ".join(names[:3])
    return f"{first} and {len(names) - 3} more" if len(names) > 3 else first


def _report_trouble(console: Console, killed: Killed) -> None:
    for host, survivors in killed.survivors.items():
        console.say(Styled("still alive: ", "red"), f"{host}: {', '.join(survivors)}")
    for message in killed.unreachable.values():
        console.say(Styled("not reached: ", "red"), message)
