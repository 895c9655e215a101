"""`orch hosts`: print each host's load, and who holds each GPU."""

import re

from orchestrator.cli.parse import Options
from orchestrator.cli.ui.cells import Bar, Cell, Styled, warning_if
from orchestrator.cli.ui.console import Console
from orchestrator.cli.ui.progress import show_awaited_hosts
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import combine_errors
from orchestrator.core.errors import Unreachable
from orchestrator.core.ranges import fold
from orchestrator.core.text import size
from orchestrator.ops.hosts import Gpu, HostState, read_states

_MOST_SEPARATE_CARDS = 16


def run(desk: Desk, console: Console, options: Options) -> int:
    hosts = desk.inventory.select(options.text("hosts"))
    states: dict[str, HostState] = {}
    for batch in read_states(desk, hosts):
        states |= {state.name: state for state in batch}
        if not console.is_json:
            _show(console, batch)
            show_awaited_hosts(console, [host.name for host in hosts if host.name not in states])
    if console.is_json:
        console.json({"hosts": [states[host.name] for host in hosts]})
    return int(not all(state.reachable for state in states.values()))


def _show(console: Console, states: list[HostState]) -> None:
    up = [state for state in states if state.reachable]
    if up:
        header = ("HOST", "LOAD", "CPUS", "MEMORY", "DISK FREE", "GPUS FREE", "YOUR RUNS")
        console.table(header, [_host_row(state) for state in up])
    if cards := gpu_rows(up):
        console.out()
        console.table(("GPU", "MODEL", "MEMORY", "USE", "HELD BY"), cards)
    for state in up:
        if state.gpu_error:
            console.out(Styled("GPUs unknown: ", "yellow"), f"{state.name}: {state.gpu_error}")
    if down := {s.name: Unreachable(s.error, s.hint) for s in states if not s.reachable}:
        error = combine_errors(down)
        for line in error.message.splitlines():
            console.out(Styled("unreachable: ", "yellow"), line)
        console.note(error.hint)


def _host_row(state: HostState) -> list[Cell]:
    is_overloaded = (state.load or 0) > (state.cpus or 0)
    return [
        state.name,
        warning_if(is_overloaded, f"{state.load:.1f}"),
        str(state.cpus),
        f"{(state.memory_used or 0) / 1e9:.0f}/{(state.memory_total or 0) / 1e9:.0f} GB",
        size(state.disk_free or 0),
        _free_gpus(state),
        ", ".join(_run_name(run) for run in state.runs),
    ]


def _free_gpus(state: HostState) -> Cell:
    if state.gpu_error:
        return Styled("unknown", "yellow")
    if state.slurm:
        return "Slurm login node"
    if not state.gpus:
        return ""
    usable = [gpu for gpu in state.gpus if gpu.allowed]
    return f"{sum(gpu.free for gpu in usable)} of {len(usable)}"


def gpu_rows(states: list[HostState]) -> list[list[Cell]]:
    """Return a row for each card. On a big cluster, cards that look alike share a row."""
    if sum(len(state.gpus) for state in states) <= _MOST_SEPARATE_CARDS:
        return [[f"{s.name}:{gpu.index}", *_gpu_cells(gpu)] for s in states for gpu in s.gpus]
    alike: dict[tuple[str, tuple[Cell, ...]], list[str]] = {}
    for state in states:
        indices: dict[tuple[Cell, ...], list[str]] = {}
        for gpu in state.gpus:
            indices.setdefault(_gpu_cells(gpu), []).append(str(gpu.index))
        for cells, own in indices.items():
            alike.setdefault((fold(own).strip("[]"), cells), []).append(state.name)
    return [[f"{fold(hosts)}:{cards}", *cells] for (cards, cells), hosts in alike.items()]


def _gpu_cells(gpu: Gpu) -> tuple[Cell, ...]:
    memory: Cell = "unknown"
    if gpu.used_mb is not None and gpu.total_mb:
        amount = f"{gpu.used_mb / 1024:2.0f}/{gpu.total_mb / 1024:.0f}G"
        memory = Bar(_to_eighths(gpu.used_mb / gpu.total_mb), amount, width=8)
    model = re.sub(r"^(NVIDIA |Tesla |GeForce )+|[- ](SXM|PCI|\d+GB).*", "", gpu.name)
    use = "" if gpu.utilisation is None else f"{gpu.utilisation:2}%"
    return model, memory, use, _holder(gpu)


def _to_eighths(share: float) -> float:
    """Round a share, so that cards whose bars look the same are equal and can share a row."""
    return round(share * 8) / 8


def _holder(gpu: Gpu) -> Cell:
    if gpu.processes:
        ours = (f"{_run_name(run)} {','.join(names)}" for run, names in gpu.processes.items())
        return Styled(f"you: {'; '.join(ours)}", "cyan")
    if not gpu.free:
        return gpu.held_by.removesuffix(f", {gpu.used_mb} MiB")
    return Styled("free", "green") if gpu.allowed else Styled(f"idle, but {gpu.restriction}", "dim")


def _run_name(run: str) -> str:
    """Return a run's id without its date, time and random part."""
    return run.rsplit("-", 3)[0]
