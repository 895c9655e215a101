"""On the login node: look at the cluster, and submit all of a run's jobs or none."""

import os
import shutil
import time
from contextlib import suppress
from typing import Dict, List, Optional

from orchestrator.agent import claims, store
from orchestrator.agent.login import Shell
from orchestrator.agent.prepare import Draft
from orchestrator.agent.session import Part, Session
from orchestrator.agent.shell import save_functions
from orchestrator.agent.slurm import liveness
from orchestrator.agent.slurm.client import Client
from orchestrator.agent.slurm.ledger import Ledger, Submission
from orchestrator.core import slurm_batches, slurm_queue
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.facts import Facts, Room
from orchestrator.core.names import slug
from orchestrator.core.plan import Plan
from orchestrator.core.slurm_batches import Batch
from orchestrator.core.value import dataclass, replace

_UNDO_PATIENCE = 45


@dataclass(frozen=True)
class Cluster:
    largest_array: int
    partitions_with_gpus: List[str]  # the default one also as ""
    usual_partition: str  # where the user's login shell chooses one
    archives_variables: bool  # in the accounting database


class Undo(Part):
    """Withdraws a submission that was begun and not completed."""

    ledger: Ledger
    client: Client
    batches: List[Batch]
    earlier_plan: Optional[bytes]
    is_due = False

    def close(self) -> None:
        if not self.is_due:
            return
        self.is_due = False
        names = {self.ledger.job_name(batch) for batch in self.batches}
        deadline = time.monotonic() + _UNDO_PATIENCE
        # By name, since sbatch may have lost the answer for a job that was accepted.
        with suppress(OrchestratorError):  # then they find their folder gone, and exit
            while time.monotonic() < deadline:
                live = [job for job in self.client.jobs() if job.name in names and not job.ending]
                if not live:
                    break
                self.client.cancel(live, live)
                time.sleep(0.5)
        if self.earlier_plan:
            store.write(self.ledger.folders.plan, self.earlier_plan, durable=True)
        shutil.rmtree(self.ledger.folder, ignore_errors=True)


def look(session: Session, name: str) -> Facts:
    """`name` is the job's."""
    session.part(Shell)
    similar = [run for run in store.listing(f"{session.root}/runs") if run.startswith(slug(name))]
    plans = (store.load(Plan, session.folders(r).plan) for r in liveness.among(session, similar))
    namesakes = [plan.run for plan in plans if plan and plan.job.name == name]
    arrived_on = (os.environ.get("SSH_CONNECTION", "").split() or [""] * 4)[2]
    home = os.path.expanduser("~")
    return Facts(Room(session.host), home, session.root, arrived_on, live_namesakes=namesakes)


def describe(session: Session, cluster: str) -> Cluster:
    client = Client(session.part(Shell).login().env, cluster)
    config = slurm_queue.parse_config(client.run("scontrol", "show", "config"))
    partitions = client.run("sinfo", "--noheader", "--all", "--format=%P|%G")
    return Cluster(
        slurm_queue.largest_array(config),
        slurm_queue.partitions_with_gpus(partitions),
        client.env.get("SBATCH_PARTITION", ""),
        "job_env" in config.get("AccountingStoreFlags", ""),
    )


def check_switches(session: Session, names: List[str]) -> None:
    """An option that needs a value and has none would take the next option for it."""
    client = Client(session.part(Shell).login().env)
    for name in names:  # only sbatch knows a site's own options; with no script, it submits nothing
        if "requires an argument" in client.attempt("sbatch", "--test-only", f"--{name}").err:
            raise BadInput(
                f"the Slurm option {name} needs a value, other than `true`",
                "Give it one, or `false` to remove the host's.",
            )


def rehearse(session: Session, plan: Plan, batches: List[Batch]) -> None:
    """Raises if Slurm would refuse one of them. Nothing is submitted or written."""
    client = Client(session.part(Shell).login().env)
    for batch in {repr(each.options): each for each in reversed(batches)}.values():
        _sbatch(client, batch, "--test-only", *slurm_batches.directives(plan, batch), "--wrap=true")


def submit(
    session: Session, plan: Plan, batches: List[Batch], agent: bytes, secrets: Dict[str, str]
) -> List[str]:
    """Returns sbatch's warnings."""
    login, ledger = session.part(Shell).login(), Ledger(plan)
    client = Client({**login.env, **secrets})
    submission = Submission(batches, client.variables)
    undo = session.part(Undo)
    undo.ledger, undo.client, undo.batches = ledger, client, batches
    undo.earlier_plan, undo.is_due = store.read(ledger.folders.plan), True
    os.makedirs(f"{ledger.folder}/orders", exist_ok=True)
    os.makedirs(ledger.folders.process(""), exist_ok=True)
    store.write(f"{ledger.folder}/agent.zip", agent)
    save_functions(ledger.folders, login)
    ledger.save(submission)
    store.save(ledger.folders.plan, plan)
    ids: Dict[str, str] = {}
    warnings = []
    for batch in batches:
        script = f"{ledger.folder}/{batch.label}.sbatch"
        store.write(script, os.fsencode(slurm_batches.script(plan, batch)))
        # The directives again, since SBATCH_* variables would win over those in the script.
        options = [*slurm_batches.directives(plan, batch), *slurm_batches.dependency(batch, ids)]
        out, err = _sbatch(client, batch, "--parsable", *options, script)
        accepted = slurm_queue.parse_sbatch(out)
        if accepted is None:
            message = f"sbatch gave no job id for {batch.label}: {(out + err).strip()}"
            raise OrchestratorError(message, "Nothing is left queued. Try again.")
        ids[batch.label], client.cluster = accepted[0], accepted[1] or client.cluster
        submission = replace(submission, cluster=client.cluster)
        ledger.save(submission)
        warnings += err.strip().splitlines()
    ledger.save(replace(submission, is_complete=True))
    undo.is_due = session.part(Draft).is_ours_to_remove = False
    session.part(claims.Claims).withdraw()
    return list(dict.fromkeys(warnings))


def _sbatch(client: Client, batch: Batch, *arguments: str) -> List[str]:
    outcome = client.attempt("sbatch", *arguments)
    if outcome.code != 0:
        raise OrchestratorError(
            f"Slurm refused {batch.label}:\n{(outcome.err or outcome.out).strip()}",
            "Nothing of this run is queued. `inv deploy --dry-run` shows what is asked for.",
        )
    return [outcome.out, outcome.err]
