"""Run Slurm's commands."""

import os
from typing import Dict, List, Mapping

from orchestrator.agent.session import Session
from orchestrator.agent.system import programs
from orchestrator.agent.system.login_shell import LoginShell
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.slurm.queue import SQUEUE_FORMAT, SlurmJob, parse_squeue

_TIMEOUT = 60
_TO_FIND_SLURM = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")
# Variables that start like this would filter what we ask for, or change what a job is.
_INTERFERING = (
    "SQUEUE_",
    "SCANCEL_",
    "SINFO_",
    "CUDA_VISIBLE_",
    "SBATCH_ARRAY_INX",
    "SBATCH_ERROR",
    "SBATCH_GPU_BIND",
    "SBATCH_TRES_BIND",
    "SBATCH_WAIT",
)


class SlurmCommands:
    def __init__(self, env: Mapping[str, str], cluster: str = "", limits: str = "") -> None:
        """If `env` is that of a job, its settings are left out: new jobs would inherit them."""
        unwanted = (*_INTERFERING, "SLURM_", "SRUN_") if "SLURM_JOB_ID" in env else _INTERFERING
        self.env = {
            k: v for k, v in env.items() if k in _TO_FIND_SLURM or not k.startswith(unwanted)
        }
        self.cluster = cluster
        self._limits = limits  # This is bash that sets the limits which sbatch passes on.

    @classmethod
    def from_variables(
        cls, session: Session, variables: Dict[str, str], cluster: str
    ) -> "SlurmCommands":
        """Find Slurm by the `variables` saved at the deploy, or else by starting a login shell."""
        client = cls({**os.environ, **variables}, cluster)
        if programs.which("squeue", client.env.get("PATH")):
            return client
        return cls(session.state(LoginShell).login().env, cluster)

    @property
    def variables(self) -> Dict[str, str]:
        return {name: self.env[name] for name in _TO_FIND_SLURM if name in self.env}

    def try_run(self, name: str, *arguments: str) -> programs.ProgramResult:
        """Run one of Slurm's commands, and return its result even if it failed."""
        program = programs.which(name, self.env.get("PATH"))
        if program is None:
            raise OrchestratorError(
                f"{name} is not on PATH, even in a login shell",
                "If this is a Slurm login node, load Slurm's module in ~/.bash_profile; "
                "if not, remove the host's `slurm` key.",
            )
        # Later options win, so this also settles a list of clusters among the `arguments`.
        cluster = [f"--clusters={self.cluster}"] if self.cluster else []
        options = sum(word.startswith("--") for word in arguments)
        argv = [program, *arguments[:options], *cluster, *arguments[options:]]
        if self._limits and name == "sbatch":
            argv = ["bash", "-c", f'{self._limits}exec "$@"', "bash", *argv]
        return programs.run(argv, _TIMEOUT, self.env)

    def run(self, name: str, *arguments: str) -> str:
        result = self.try_run(name, *arguments)
        if result.code != 0:
            words = (result.err or result.out).strip() or f"{name} exited {result.code}"
            raise OrchestratorError(words, "See whether `squeue` works there, then try again.")
        return result.out

    def jobs(self) -> List[SlurmJob]:
        """List all the user's jobs, since asking by id fails once Slurm has forgotten one."""
        text = self.run(
            "squeue",
            "--noheader",
            f"--user={os.getuid()}",
            "--all",
            "--states=all",
            "--array",
            f"--format={SQUEUE_FORMAT}",
        )
        return parse_squeue(text)

    def names_of_pending(self) -> List[str]:
        """List the names of the user's pending jobs. This is cheap, since an array is one line."""
        options = ["--noheader", f"--user={os.getuid()}", "--all", "--states=PENDING"]
        return self.run("squeue", *options, "--format=%j").splitlines()

    def cancel(self, chosen: List[SlurmJob], live: List[SlurmJob]) -> None:
        """Cancel jobs. scancel fails for one that has just ended, so check the queue after."""
        picked = {job.id for job in chosen}
        staying = {job.array for job in live if job.is_waiting and job.id not in picked}
        # With --state, scancel takes all that waits in an array, whichever element is named.
        arrays = {job.array for job in chosen if job.is_waiting and job.index is not None} - staying
        singles = [job.id for job in chosen if job.state != "PENDING" or job.array not in arrays]
        if arrays:
            self.try_run("scancel", "--state=PENDING", *sorted(arrays))
        if singles:
            self.try_run("scancel", *singles)
