"""Look at the cluster from its login node, and submit all of a run's jobs or none."""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Dict, List

from orchestrator.agent.rpc.deploy.prepare import PendingRun
from orchestrator.agent.rpc.slurm import runs as slurm_runs_rpc
from orchestrator.agent.session import Session, SessionState, read_only
from orchestrator.agent.slurm.commands import SlurmCommands
from orchestrator.agent.slurm.shared_files import SharedFiles, Submission
from orchestrator.agent.state import events, locks
from orchestrator.agent.state.environment import save_functions
from orchestrator.agent.system import kerberos, store
from orchestrator.agent.system.login_shell import LoginShell
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.host_info import FreeResources, HostInfo
from orchestrator.core.model.names import slug
from orchestrator.core.model.plan import Plan
from orchestrator.core.slurm import batches as slurm_batches
from orchestrator.core.slurm import queue as slurm_queue
from orchestrator.core.slurm.batches import Batch

_UNDO_TIMEOUT = 45


@dataclass(frozen=True)
class Cluster:
    largest_array: int
    partitions_with_gpus: List[str]  # The default partition is also listed as "".
    usual_partition: str  # The user's login shell may choose one.
    archives_variables: bool  # The accounting database keeps each job's environment.


class Undo(SessionState):
    """Withdraws a submission that was begun and not completed."""

    def __init__(
        self,
        session: Session,
        shared_files: SharedFiles,
        client: SlurmCommands,
        batches: List[Batch],
    ) -> None:
        super().__init__(session)
        self.shared_files = shared_files
        self.client = client
        self.batches = batches
        self.earlier_plan = store.read(shared_files.folders.plan)
        self.is_due = True

    def close(self) -> None:
        if not self.is_due:
            return
        self.is_due = False
        names = {self.shared_files.job_name(batch) for batch in self.batches}
        deadline = time.monotonic() + _UNDO_TIMEOUT
        # Jobs are found by name, since sbatch may have lost the answer for an accepted job.
        with suppress(OrchestratorError):  # The jobs then find their folder gone, and exit.
            while time.monotonic() < deadline:
                live = [job for job in self.client.jobs() if job.name in names and not job.ending]
                if not live:
                    break
                self.client.cancel(live, live)
                time.sleep(0.5)
        if self.earlier_plan:
            store.write(self.shared_files.folders.plan, self.earlier_plan, durable=True)
        shutil.rmtree(self.shared_files.folder, ignore_errors=True)


@read_only
def look(session: Session, name: str) -> HostInfo:
    """Describe the login node, and list the live runs of the job that has this name."""
    session.state(LoginShell)
    similar = [run for run in store.listing(f"{session.root}/runs") if run.startswith(slug(name))]
    plans = (
        store.load(Plan, session.folders(r).plan) for r in slurm_runs_rpc.among(session, similar)
    )
    namesakes = [plan.run for plan in plans if plan and plan.job.name == name]
    arrived_on = (os.environ.get("SSH_CONNECTION", "").split() or [""] * 4)[2]
    home = os.path.expanduser("~")
    return HostInfo(
        FreeResources(session.host),
        home,
        session.root,
        arrived_on,
        live_namesakes=namesakes,
        warnings=kerberos.dangers(session.root),
    )


@read_only
def describe(session: Session, cluster: str) -> Cluster:
    client = SlurmCommands(session.state(LoginShell).login().env, cluster)
    config = slurm_queue.parse_config(client.run("scontrol", "show", "config"))
    partitions = client.run("sinfo", "--noheader", "--all", "--format=%P|%G")
    return Cluster(
        slurm_queue.largest_array(config),
        slurm_queue.partitions_with_gpus(partitions),
        client.env.get("SBATCH_PARTITION", ""),
        "job_env" in config.get("AccountingStoreFlags", ""),
    )


@read_only
def check_switches(session: Session, names: List[str]) -> None:
    """An option that needs a value and has none would take the next option for it."""
    client = SlurmCommands(session.state(LoginShell).login().env)
    # Only sbatch knows a site's own options. Without a script, it submits nothing.
    for name in names:
        if "requires an argument" in client.try_run("sbatch", "--test-only", f"--{name}").err:
            raise BadInput(
                f"the Slurm option {name} needs a value, other than `true`",
                "Give it one, or `false` to remove the host's.",
            )


@read_only
def rehearse(session: Session, plan: Plan, batches: List[Batch]) -> None:
    """Raise if Slurm would refuse one of them. Nothing is submitted or written."""
    client = SlurmCommands(session.state(LoginShell).login().env)
    for batch in {repr(each.options): each for each in reversed(batches)}.values():
        _sbatch(client, batch, "--test-only", *slurm_batches.directives(plan, batch), "--wrap=true")


def submit(
    session: Session, plan: Plan, batches: List[Batch], agent: bytes, secrets: Dict[str, str]
) -> List[str]:
    """Submit the batches, and return sbatch's warnings."""
    login = session.state(LoginShell).login()
    shared_files = SharedFiles(plan)
    client = SlurmCommands({**login.env, **secrets}, limits=login.limits)
    submission = Submission(batches, client.variables)
    undo = session.add(Undo(session, shared_files, client, batches))
    os.makedirs(f"{shared_files.folder}/orders", exist_ok=True)
    os.makedirs(shared_files.folders.process(""), exist_ok=True)
    store.write(f"{shared_files.folder}/agent.zip", agent)
    # The site decides which limits sbatch passes on, since a login node's may not suit a job.
    save_functions(shared_files.folders, login._replace(limits=""))
    shared_files.save(submission)
    store.save(shared_files.folders.plan, plan)
    earlier_jobs = _live_jobs(client, plan.after.run) if plan.after else []
    ids: Dict[str, str] = {}
    warnings = []
    for batch in batches:
        script = f"{shared_files.folder}/{batch.label}.sbatch"
        store.write(script, os.fsencode(slurm_batches.script(plan, batch)))
        # The directives are repeated, since SBATCH_* variables would win over the script's.
        options = slurm_batches.directives(plan, batch)
        options += slurm_batches.dependency(batch, ids, earlier_jobs)
        out, err = _sbatch(client, batch, "--parsable", *options, script)
        accepted = slurm_queue.parse_sbatch(out)
        if accepted is None:
            message = f"sbatch gave no job id for {batch.label}: {(out + err).strip()}"
            raise OrchestratorError(message, "Nothing is left queued. Try again.")
        ids[batch.label] = accepted[0]
        client.cluster = accepted[1] or client.cluster
        submission = replace(submission, cluster=client.cluster)
        shared_files.save(submission)
        warnings += err.strip().splitlines()
    shared_files.save(replace(submission, is_complete=True))
    undo.is_due = False
    kind = EventKind.RUN_RESUMED if plan.resumes else EventKind.RUN_COMMITTED
    events.append(shared_files.folders, session.host, [Event(kind, host=session.host)])
    if pending := session.find(PendingRun):
        pending.is_ours_to_remove = False
    session.state(locks.RunLocks).withdraw()
    return list(dict.fromkeys(warnings))


def _live_jobs(client: SlurmCommands, run: str) -> List[str]:
    live = [job for job in client.jobs() if not job.ending]
    return sorted({job.array for job in live if slurm_batches.run_of(job.name) == run})


def _sbatch(client: SlurmCommands, batch: Batch, *arguments: str) -> List[str]:
    outcome = client.try_run("sbatch", *arguments)
    if outcome.code != 0:
        raise OrchestratorError(
            f"Slurm refused {batch.label}:\n{(outcome.err or outcome.out).strip()}",
            "Nothing of this run is queued. `orch deploy --dry-run` shows what is asked for.",
        )
    return [outcome.out, outcome.err]
