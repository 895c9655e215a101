from orchestrator.agent.rpc.free_ports import Holder
from orchestrator.cli.parse import Options
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import folded
from orchestrator.config.values import parse_ports
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.ops import free_ports


def run(desk: Desk, console: Console, options: Options) -> int:
    if options.word is None:
        raise BadInput(
            "free-ports needs ports", "For example: `orch free-ports 12222-12230,12345`."
        )
    ports, hosts = parse_ports(options.word), desk.inventory.select(options.text("hosts"))
    found = free_ports.holders(desk, hosts, ports)
    own = {
        host: [h for h in holders if free_ports.may_kill(desk, h)]
        for host, holders in found.results.items()
    }
    left = {
        host: [h for h in holders if h not in own[host]] for host, holders in found.results.items()
    }
    errors = dict(found.errors)
    if not console.is_json:
        _show(console, found.results)
    kills = any(own.values()) and not desk.dry
    if kills:
        _confirm(desk, options, sum(map(len, own.values())))
        after = free_ports.evict(desk, hosts, own)
        errors |= after.errors
        for host, holders in after.results.items():
            left[host] += [holder for holder in holders if holder not in left[host]]
    if console.is_json:
        console.json({"found": found.results, "left": found.results if desk.dry else left})
    elif kills and not errors:
        console.out("Killed your listeners." if any(left.values()) else "The ports are free now.")
    if errors:
        raise folded(errors)
    held = [f"{host}: port {h.port} is still held by {h.who}" for host in left for h in left[host]]
    if held and not desk.dry:
        runs = sorted({holder.run for holders in left.values() for holder in holders} - {""})
        hints = ["Only your own listeners are ever killed."]
        hints += [f"To end that run, name it: `orch kill {run}`." for run in runs]
        raise OrchestratorError("\n".join(held), "\n".join(hints))
    return 0


def _show(console: Console, found: dict[str, list[Holder]]) -> None:
    rows = [[host, str(h.port), h.who] for host, holders in found.items() for h in holders]
    if rows:
        console.table(("HOST", "PORT", "HELD BY"), rows)
    elif found:
        console.out("The ports are free.")


def _confirm(desk: Desk, options: Options, count: int) -> None:
    if options.on("yes"):
        return
    if desk.prompts is None:
        raise BadInput("nothing was killed, as there is no terminal to ask on", "Add --yes.")
    if not desk.prompts.confirm(f"Kill the {count} of these that are yours?"):
        raise OrchestratorError("nothing was killed")
