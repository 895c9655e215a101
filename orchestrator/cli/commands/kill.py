"""`orch kill`: end or signal processes, and say what is left."""

from orchestrator.backends.base import Killed
from orchestrator.cli.parse import Options
from orchestrator.cli.ui.cells import Styled
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput
from orchestrator.core.text import first_few
from orchestrator.core.wire.messages import StopOptions
from orchestrator.ops import kill


def run(desk: Desk, console: Console, options: Options) -> int:
    stop_options = StopOptions(
        options.seconds("grace"), kill.signal_named(options.text("signal") or "TERM")
    )
    if options.text("without") is not None:
        from orchestrator.lookup.without import leave_out

        leave_out(desk, options.text("without"))
    targets = kill.targets(desk, options.word, options.text("run"), options.on("all"))
    if options.next_task and not (options.word or options.on("all")):
        try:
            kill.refuse_if_a_name(targets, options.next_task)
        except BadInput:
            console.program = "orch"  # The hint's command would be just as ambiguous to `inv`.
            raise
    results = [kill.kill(target, stop_options) for target in targets]
    if console.is_json:
        console.json({"signal": stop_options.signal, "dry_run": desk.dry, "runs": results})
    elif not results:
        console.out("This project has no live run from this desk and folder.")
    else:
        for target, result in zip(targets, results, strict=True):
            if desk.dry:
                _show_plan(console, result, stop_options.signal)
            elif stop_options.signal in kill.ENDING_SIGNALS:
                part = None if target.is_whole else target.selection.word
                report(console, result, part, " on the other hosts" if desk.without else "")
            else:
                console.out(f"Sent {stop_options.signal} to {_recipients(result)}.")
                _report_trouble(console, result)
    return int(not all(result.is_complete for result in results))


def _show_plan(console: Console, killed: Killed, signal: str) -> None:
    if killed.processes or not killed.cancelled:
        console.out(f"Would send {signal} to {_recipients(killed)}.")
    if killed.cancelled:
        console.out(f"Would keep {first_few(killed.cancelled)} of {killed.run} from starting.")


def _recipients(killed: Killed) -> str:
    names = ", ".join(killed.processes) or "no process"
    return f"{names} of {killed.run}"


def report(console: Console, killed: Killed, part: str | None = None, where: str = "") -> None:
    """Say what a kill ended. `part` is the process, role or trial named, if not the whole run."""
    done = _what_ended(killed)
    console.out(f"{done}; nothing is left{where}." if killed.is_complete else f"{done}, but:")
    _report_trouble(console, killed)
    if killed.unreachable:
        what = f"{part} --run {killed.run}" if part else killed.run
        advice = (
            f"Once they can be reached, `orch kill {what}` finishes it, as does any other verb."
        )
        if not part:
            gone = ",".join(killed.unreachable)
            advice += f" If they are gone for good, add --without {gone}."
        console.say(console.advice(advice))


def _what_ended(killed: Killed) -> str:
    count = len(killed.processes)
    names = ", ".join(killed.processes) if count <= 3 else f"{count} processes"
    if count and killed.cancelled:
        return (
            f"Killed {names} of {killed.run}, and kept {first_few(killed.cancelled)} from starting"
        )
    if killed.cancelled:
        return f"Kept {first_few(killed.cancelled)} of {killed.run} from starting"
    return f"Killed {names} of {killed.run}" if count else f"Nothing to kill in {killed.run}"


def _report_trouble(console: Console, killed: Killed) -> None:
    for host, survivors in killed.survivors.items():
        console.say(Styled("still alive: ", "red"), f"{host}: {', '.join(survivors)}")
    for message in killed.unreachable.values():
        console.say(Styled("not reached: ", "red"), message)
