"""Refuse, or warn of, the keys and flags that cannot work under Slurm."""

from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Host, Job, Mode, TensorBoard

SECRETS_IN_SPOOL = (
    "Slurm keeps a job's variables, secrets too, in its own spool until it forgets the job; "
    "the cluster's administrators can read them there"
)


def refuse_other_hosts(hosts: list[Host]) -> None:
    """Raise unless the login node is the only host."""
    login = next(host for host in hosts if host.slurm is not None)
    others = [host.name for host in hosts if host is not login]
    if others:
        raise BadInput(
            f"{login.name} is a Slurm login node, and a run there cannot also use {others[0]}",
            f"Choose with --hosts: {login.name} alone, or only hosts without `slurm`.",
        )


def refuse_impossible(job: Job, host: Host) -> None:
    """Raise, naming every key and flag that asks for what Slurm cannot do."""
    faults: dict[str, object] = {
        f"`gpus` of {host.name}: Slurm chooses the cards": host.gpus is not None,
        f"`slots` of {host.name}: Slurm decides how much runs (see `parallel`)": host.slots,
        f"`address` of {host.name}: each node has its own (see `interface`)": host.address,
        "mode child: jobs outlive the desk (see --foreground)": job.mode is Mode.CHILD,
        "--share-gpus: Slurm chooses the cards": job.share_gpus,
    }
    for role in (role for role in job.roles if role.count):
        is_alone = job.parallel == 1 or "exclusive" in {**(host.slurm or {}), **role.slurm}
        faults |= {
            f"`cards` of {role.name}: Slurm chooses the cards (see `gpus`)": role.cards,
            f"`gpus` of {role.name}: Slurm gives whole cards (see `gres: shard:1`)": (
                (role.gpus or 0) % 1
            ),
            f"`gpu_model` of {role.name}: Slurm has its own names (see `gres: gpu:TYPE:N`)": (
                role.gpu_model
            ),
            f"`gpu_memory` of {role.name}: Slurm gives whole cards (see `gres: shard:1`)": (
                role.gpu_memory
            ),
            f"`port` of {role.name}: trials on one node would clash (use {{port}})": (
                role.port and job.is_sweep and not is_alone
            ),
        }
    if found := [f"  {text}" for text, applies in faults.items() if applies]:
        message = "\n".join(["these cannot work under Slurm:", *found])
        raise BadInput(message, "Remove them, or deploy on hosts without `slurm`.")


def warnings(job: Job, free_ports: bool) -> list[str]:
    """Return warnings of what the job asks for that has no effect or is a risk."""
    ignored = {
        "`windows` and mode tmux: jobs have no tmux": job.windows or job.mode is Mode.TMUX,
        "`link: false`: jobs meet through the run's folder": not job.link,
        "`port` and `args` of `tensorboard`: `orch tensorboard` serves it from the desk": (
            job.tensorboard not in (None, TensorBoard())
        ),
        "--free-ports: the nodes are not known yet": free_ports,
    }
    found = [f"no effect under Slurm: {text}" for text, applies in ignored.items() if applies]
    return [*found, SECRETS_IN_SPOOL] if job.secrets else found
