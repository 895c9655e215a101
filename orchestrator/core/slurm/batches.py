"""Divide a plan into sbatch submissions, and write the script of each."""

import re
import shlex
from dataclasses import dataclass, field, replace
from typing import Dict, List, NamedTuple, Optional, Set

from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Role
from orchestrator.core.model.plan import Plan
from orchestrator.core.slurm import options as slurm_options
from orchestrator.core.slurm.group import UnplacedGroup
from orchestrator.core.slurm.options import Options

KEEP, FINISH = "keep", "finish"

# Not --gpu-bind=none, with which Slurm 22.05 sets no CUDA_VISIBLE_DEVICES.
_UNBIND = "unset SLURM_{GPUS_PER_TASK,TRES_PER_TASK,TRES_BIND}  # ranks see each other's cards"


@dataclass(frozen=True)
class Batch:
    """One call of sbatch: a job, or an array of them."""

    label: str
    options: Options
    processes: List[str]
    trials: List[int] = field(default_factory=list)  # a job for each, with all `processes`
    is_joint: bool = True  # False: a job for each of `processes`
    after: List[str] = field(default_factory=list)  # batches that must have started
    behind: List[str] = field(default_factory=list)  # and those that must have ended

    @property
    def size(self) -> int:
        return len(self.trials) or (1 if self.is_joint else len(self.processes))

    def array_index(self, index: int) -> Optional[int]:
        """A lone job is no array, so that it also runs where arrays are turned off."""
        return index if self.size > 1 else None

    def element(self, index: int) -> "Element":
        processes = self.processes if self.is_joint else [self.processes[index]]
        return Element(self.trials[index] if self.trials else None, processes)


class Element(NamedTuple):
    """What one job runs."""

    trial: Optional[int]
    processes: List[str]


def divide(plan: Plan, trials: List[int], largest_array: int) -> List[Batch]:
    """In an order in which each comes after those it depends on."""
    if plan.job.is_sweep:
        return _of_sweep(plan, trials, largest_array)
    roles = [role for role in plan.job.roles if role.count]
    ranks = [role for role in roles if role.collective]
    waiting = [*([role] for role in roles if not role.collective), *filter(None, [ranks])]
    dialling = _dialling(plan)
    batches: List[Batch] = []
    labels: Dict[str, List[str]] = {}
    while waiting:
        unit = next((each for each in waiting if _after(each, roles) <= set(labels)), waiting[0])
        waiting.remove(unit)
        after = [label for name in sorted(_after(unit, roles)) for label in labels.get(name, [])]
        own = _of_roles(plan, unit, largest_array, any(role.name in dialling for role in unit))
        batches += [replace(batch, after=list(dict.fromkeys(after))) for batch in own]
        labels.update({role.name: [batch.label for batch in own] for role in unit})
    return batches


def folder(plan: Plan) -> str:
    """For this submission of the run; each resume makes another."""
    return f"{plan.folders(plan.head).own}/slurm/{plan.resumes}"


def job_name(run: str, resumes: int, batch: Batch) -> str:
    return f"{batch.label}:{run}:{resumes}"


def run_of(name: str) -> str:
    return name.partition(":")[2].rpartition(":")[0]


def directives(plan: Plan, batch: Batch) -> List[str]:
    output = f"{folder(plan).replace('%', '%%')}/{batch.label}.{'%a' if batch.size > 1 else 0}.out"
    limit = f"%{plan.job.parallel}" if plan.job.parallel else ""
    options = {
        "job-name": job_name(plan.run, plan.resumes, batch),
        "chdir": "/",
        "output": output,
        "open-mode": "truncate",  # a requeued job must not be judged by its last life's ending
        "export": "ALL",
        **({"array": f"0-{batch.size - 1}{limit}"} if batch.size > 1 else {}),
        **({"kill-on-invalid-dep": "yes"} if batch.after or batch.behind else {}),
        **batch.options,
    }
    return [f"--{name}={value}" if value else f"--{name}" for name, value in options.items()]


def dependency(batch: Batch, ids: Dict[str, str]) -> List[str]:
    """For sbatch's command line, since the ids are not known when scripts are written."""
    ours = [f"after:{ids[label]}" for label in batch.after]
    ours += [f"afterany:{ids[label]}" for label in batch.behind]
    every = filter(None, [batch.options.get("dependency"), *ours])
    return [f"--dependency={','.join(every)}"] if ours else []


def script(plan: Plan, batch: Batch) -> str:
    options = batch.options
    step = [f"--ntasks={options['ntasks']}", "--export=ALL", "--kill-on-bad-exit=1", "--wait=0"]
    if "cpus-per-task" in options:  # some versions of srun do not inherit it
        step.append(f"--cpus-per-task={options['cpus-per-task']}")
    python = [plan.planned_head.host.python or "python3", "-IS", f"{folder(plan)}/agent.zip"]
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {_quoted(directive)}" for directive in directives(plan, batch)),
        "trap : TERM USR1 USR2  # the last line runs however the job ends",
        *([_UNBIND] if "gpus-per-task" in options else []),
        shlex.join(["srun", *step, *python, KEEP, batch.label]),
        shlex.join(["exec", *python, FINISH, batch.label]),
    ]
    return "\n".join(lines) + "\n"


def _quoted(directive: str) -> str:
    """sbatch splits a line at spaces and drops what follows a #, but for quotes."""
    if re.search(r"[\x00-\x1f]", directive):
        raise BadInput(f"{directive!r} cannot be given to Slurm", "Keep it to one line, no tabs.")
    name, _, value = directive.partition("=")
    if re.fullmatch(r"[\w%+,./:=@-]*", value):
        return directive
    return name + '="' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def _of_sweep(plan: Plan, trials: List[int], largest: int) -> List[Batch]:
    roles = [role for role in plan.job.roles if role.count]
    options = slurm_options.of_allocation(plan.planned_head.host.slurm or {}, roles)
    parts = [trials[first : first + largest] for first in range(0, len(trials), largest)]
    # `%` limits one array, so under `parallel` only as many arrays as it has room for overlap.
    abreast = min(len(parts), max(1, (plan.job.parallel or 10**9) // largest))
    labels = _labels("trials", len(parts))
    behind = [*([] for _ in range(abreast)), *([label] for label in labels)]
    return [
        Batch(label, options, _names(roles), part, behind=earlier)
        for label, part, earlier in zip(labels, parts, behind)
    ]


def _of_roles(plan: Plan, roles: List[Role], largest: int, is_dialled: bool) -> List[Batch]:
    defaults, first, names = plan.planned_head.host.slurm or {}, roles[0], _names(roles)
    shape = roles if first.collective else [replace(first, count=1)]
    options = slurm_options.of_allocation(defaults, shape)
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


def _dialling(plan: Plan) -> Set[str]:
    """The roles whose addresses another job is given."""
    unplaced_group = UnplacedGroup(plan, None)
    role_of = {placement.name: plan.job.role(placement.role) for placement in unplaced_group.slots}
    found = set()
    for last in (placements[-1] for placements in unplaced_group.by_role.values() if placements):
        own = role_of[last.name]
        for role in (role_of[name] for name in unplaced_group.dialled_by(last)):
            if not ((role.collective and own.collective) or (role is own and own.count == 1)):
                found.add(role.name)
    return found


def _after(unit: List[Role], active: List[Role]) -> Set[str]:
    others = {role.name for role in active if role not in unit}
    return others.intersection(name for role in unit for name in role.after)


def _names(roles: List[Role]) -> List[str]:
    return [role.process_name(index) for role in roles for index in range(int(role.count))]


def _labels(stem: str, count: int) -> List[str]:
    return [stem] if count == 1 else [f"{stem}+{number}" for number in range(count)]
