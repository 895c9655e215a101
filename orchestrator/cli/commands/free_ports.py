"""`orch free-ports`: show who listens on ports, ask, and kill the user's own listeners."""

from orchestrator.agent.rpc.free_ports import Holder
from orchestrator.cli.parse import Options
from orchestrator.cli.ui.console import Console
from orchestrator.cli.ui.prompts import require_consent
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import combine_errors
from orchestrator.config.values import parse_ports
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.ops import free_ports


def run(desk: Desk, console: Console, options: Options) -> int:
    if options.word is None:
        raise BadInput(
            "free-ports needs ports", "For example: `orch free-ports 12222-12230,12345`."
        )
    ports = parse_ports(options.word)
    hosts = desk.inventory.select(options.text("hosts"))
    found = free_ports.holders(desk, hosts, ports)
    own = {}
    left = {}
    for host, holders in found.results.items():
        own[host] = [holder for holder in holders if free_ports.may_kill(desk, holder)]
        left[host] = [holder for holder in holders if holder not in own[host]]
    errors = dict(found.errors)
    if not console.is_json:
        _show(console, found.results)
    kills = any(own.values()) and not desk.dry
    if kills:
        if not options.on("yes"):
            count = sum(map(len, own.values()))
            question = f"Kill the {count} of these that are yours?"
            require_consent(desk, question, "nothing was killed")
        after = free_ports.evict(desk, hosts, own)
        errors |= after.errors
        for host, holders in after.results.items():
            left[host] += [holder for holder in holders if holder not in left[host]]
    if console.is_json:
        console.json({"found": found.results, "left": found.results if desk.dry else left})
    elif kills and not errors:
        console.out("Killed your listeners." if any(left.values()) else "The ports are free now.")
    if errors:
        raise combine_errors(errors)
    if any(left.values()) and not desk.dry:
        raise _still_held(left)
    return 0


def _still_held(left: dict[str, list[Holder]]) -> OrchestratorError:
    lines = []
    runs = set()
    for host, holders in left.items():
        for holder in holders:
            lines.append(f"{host}: port {holder.port} is still held by {holder.who}")
            if holder.run:
                runs.add(holder.run)
    hints = ["Only your own listeners are ever killed."]
    hints += [f"To end that run, name it: `orch kill {run}`." for run in sorted(runs)]
    return OrchestratorError("\n".join(lines), "\n".join(hints))


def _show(console: Console, found: dict[str, list[Holder]]) -> None:
    rows = [[host, str(h.port), h.who] for host, holders in found.items() for h in holders]
    if rows:
        console.table(("HOST", "PORT", "HELD BY"), rows)
    elif found:
        console.out("The ports are free.")
