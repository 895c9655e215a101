"""Divide a plan into sbatch submissions, and write the script of each."""

import re
import shlex
from dataclasses import dataclass, field, replace
from typing import Dict, Iterable, List, NamedTuple, Optional, Set

from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Role
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling import stages
from orchestrator.core.slurm import options as slurm_options
from orchestrator.core.slurm.group import UnplacedGroup
from orchestrator.core.slurm.options import Options

# A script runs the agent in two steps: under srun for each process, and then once by itself.
TASK_STEP = "task"
FINISH_STEP = "finish"

# --gpu-bind=none would be simpler, but with it Slurm 22.05 sets no CUDA_VISIBLE_DEVICES.
_UNBIND = "unset SLURM_{GPUS_PER_TASK,TRES_PER_TASK,TRES_BIND}  # ranks see each other's cards"


@dataclass(frozen=True)
class Batch:
    """One call of sbatch: a job, or an array of them. The field names are stored."""

    label: str
    options: Options
    processes: List[str]
    trials: List[int] = field(default_factory=list)  # Each has a job, with all `processes`.
    is_joint: bool = True  # If this is false, each of `processes` has a job of its own.
    after: List[str] = field(default_factory=list)  # These batches must have started first.
    behind: List[str] = field(default_factory=list)  # These batches must have ended first.

    @property
    def size(self) -> int:
        return len(self.trials) or (1 if self.is_joint else len(self.processes))

    def array_index(self, index: int) -> Optional[int]:
        """Return None for a lone job, which is no array, since arrays may be turned off."""
        return index if self.size > 1 else None

    def element(self, index: int) -> "Element":
        processes = self.processes if self.is_joint else [self.processes[index]]
        return Element(self.trials[index] if self.trials else None, processes)


class Element(NamedTuple):
    """One Slurm job runs this."""

    trial: Optional[int]
    processes: List[str]


def divide(plan: Plan, trials: List[int], largest_array: int) -> List[Batch]:
    """Return the batches, each after those that it depends on."""
    if plan.job.is_sweep:
        return _divide_sweep(plan, trials, largest_array)
    roles = [role for role in plan.job.roles if role.count]
    ranks = [role for role in roles if role.collective]
    # The ranks share one job, and every other role is submitted by itself.
    waiting = [[role] for role in roles if not role.collective]
    if ranks:
        waiting.append(ranks)
    dialled = _dialled_roles(plan)
    batches: List[Batch] = []
    labels: Dict[str, List[str]] = {}
    while waiting:
        unit = next(
            (each for each in waiting if _earlier_roles(each, roles) <= set(labels)), waiting[0]
        )
        waiting.remove(unit)
        after = [
            label for name in sorted(_earlier_roles(unit, roles)) for label in labels.get(name, [])
        ]
        own = _divide_roles(plan, unit, largest_array, any(role.name in dialled for role in unit))
        # The task checks for success itself, since a job's exit status does not show a `done` sign.
        awaited = sorted(stages.awaited_roles(unit))
        behind = list(dict.fromkeys(label for name in awaited for label in labels.get(name, [])))
        after = [label for label in dict.fromkeys(after) if label not in behind]
        batches += [replace(batch, after=after, behind=behind) for batch in own]
        labels.update({role.name: [batch.label for batch in own] for role in unit})
    return batches


def folder(plan: Plan) -> str:
    """Return the folder of the run's current submission. Each resume makes another."""
    return f"{plan.folders(plan.head).own}/slurm/{plan.resumes}"


def job_name(run: str, resumes: int, batch: Batch) -> str:
    return f"{batch.label}:{run}:{resumes}"


def run_of(name: str) -> str:
    """Return the run to which the job with this name belongs."""
    return name.partition(":")[2].rpartition(":")[0]


def directives(plan: Plan, batch: Batch) -> List[str]:
    output = f"{folder(plan).replace('%', '%%')}/{batch.label}.{'%a' if batch.size > 1 else 0}.out"
    options = {
        "job-name": job_name(plan.run, plan.resumes, batch),
        "chdir": "/",
        "output": output,
        "open-mode": "truncate",  # A requeued job must not be judged by its earlier ending.
        "export": "ALL",
    }
    if batch.size > 1:
        limit = f"%{plan.job.parallel}" if plan.job.parallel else ""
        options["array"] = f"0-{batch.size - 1}{limit}"
    if batch.after or batch.behind:
        options["kill-on-invalid-dep"] = "yes"
    options.update(batch.options)
    return [f"--{name}={value}" if value else f"--{name}" for name, value in options.items()]


def dependency(batch: Batch, ids: Dict[str, str], earlier_jobs: Iterable[str] = ()) -> List[str]:
    """Return --dependency for sbatch's command line, as scripts are written before ids exist."""
    ours = [f"after:{ids[label]}" for label in batch.after]
    ours += [f"afterany:{ids[label]}" for label in batch.behind]
    ours += [f"afterany:{job}" for job in earlier_jobs]
    every = filter(None, [batch.options.get("dependency"), *ours])
    return [f"--dependency={','.join(every)}"] if ours else []


def script(plan: Plan, batch: Batch) -> str:
    options = batch.options
    step = [f"--ntasks={options['ntasks']}", "--export=ALL", "--kill-on-bad-exit=1", "--wait=0"]
    if "cpus-per-task" in options:  # Some versions of srun do not inherit it.
        step.append(f"--cpus-per-task={options['cpus-per-task']}")
    program = plan.planned_head.host.python or "python3"
    python = [program, "-Xutf8", "-IS", f"{folder(plan)}/agent.zip"]
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {_quote(directive)}" for directive in directives(plan, batch)),
        "trap : TERM USR1 USR2  # the last line runs however the job ends",
    ]
    if "gpus-per-task" in options:
        lines.append(_UNBIND)
    lines.append(shlex.join(["srun", *step, *python, TASK_STEP, batch.label]))
    lines.append(shlex.join(["exec", *python, FINISH_STEP, batch.label]))
    return "\n".join(lines) + "\n"


def _quote(directive: str) -> str:
    """Quote a value if needed: sbatch splits at spaces and drops what follows a #."""
    if re.search(r"[\x00-\x1f]", directive):
        raise BadInput(f"{directive!r} cannot be given to Slurm", "Keep it to one line, no tabs.")
    name, _, value = directive.partition("=")
    if re.fullmatch(r"[\w%+,./:=@-]*", value):
        return directive
    return name + '="' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def _divide_sweep(plan: Plan, trials: List[int], largest: int) -> List[Batch]:
    roles = [role for role in plan.job.roles if role.count]
    options = slurm_options.for_allocation(plan.planned_head.host.slurm or {}, roles)
    parts = [trials[first : first + largest] for first in range(0, len(trials), largest)]
    # `%` limits only one array, so `parallel` must also limit how many arrays run at once.
    at_once = max(1, plan.job.parallel // largest) if plan.job.parallel else len(parts)
    labels = _labels("trials", len(parts))
    batches = []
    for position, part in enumerate(parts):
        behind = [labels[position - at_once]] if position >= at_once else []
        batches.append(Batch(labels[position], options, _names(roles), part, behind=behind))
    return batches


def _divide_roles(plan: Plan, roles: List[Role], largest: int, is_dialled: bool) -> List[Batch]:
    defaults = plan.planned_head.host.slurm or {}
    first = roles[0]
    names = _names(roles)
    shape = roles if first.collective else [replace(first, count=1)]
    options = slurm_options.for_allocation(defaults, shape)
    if is_dialled and "requeue" in options:
        raise BadInput(
            f"{first.name} cannot be requeued: other jobs keep the address that it started with",
            "Remove `requeue`; a `resume` of the run starts them all again.",
        )
    if is_dialled:
        options["no-requeue"] = ""
    if first.collective:
        return [Batch(first.name, options, names)]
    parts = [names[start : start + largest] for start in range(0, len(names), largest)]
    labels = _labels(first.name, len(parts))
    return [Batch(label, options, part, is_joint=False) for label, part in zip(labels, parts)]


def _dialled_roles(plan: Plan) -> Set[str]:
    """Return the roles whose addresses are given to another job."""
    group = UnplacedGroup(plan, None)
    role_of = {placement.name: plan.job.role(placement.role) for placement in group.slots}
    found = set()
    for last in (placements[-1] for placements in group.by_role.values() if placements):
        own = role_of[last.name]
        for role in (role_of[name] for name in group.dialled_by(last)):
            if not ((role.collective and own.collective) or (role is own and own.count == 1)):
                found.add(role.name)
    return found


def _earlier_roles(unit: List[Role], active: List[Role]) -> Set[str]:
    others = {role.name for role in active if role not in unit}
    return others.intersection(name for role in unit for name in role.after)


def _names(roles: List[Role]) -> List[str]:
    return [role.process_name(index) for role in roles for index in range(int(role.count))]


def _labels(stem: str, count: int) -> List[str]:
    return [stem] if count == 1 else [f"{stem}+{number}" for number in range(count)]
