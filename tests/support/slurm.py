"""Real Slurm on a lab: gpu1 is the login node and controller, and the other hosts compute."""

import os
import shlex

from tests.support import jobs
from tests.support.lab import Lab
from tests.support.pythons import VENV
from tests.support.wait import until

CONFIG = """\
ClusterName=lab
SlurmctldHost=gpu1({controller})
SlurmUser=root
StateSaveLocation=/var/tmp/slurm-state
SlurmdSpoolDir=/var/tmp/slurm-spool
SlurmctldLogFile=/var/tmp/slurmctld.log
SlurmdLogFile=/var/tmp/slurmd.log
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/{proctrack}
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
GresTypes=gpu
SlurmdParameters=config_overrides
ReturnToService=2
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
{extra}
{nodes}
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=patient Nodes=ALL PriorityTier=1 PreemptMode=REQUEUE
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
PartitionName=closed Nodes=ALL State=DOWN
"""
CPUS = 8


class SlurmLab(Lab):
    """`config` are more lines of slurm.conf. Each compute node has 8 CPUs and 2 made-up GPUs.

    Slurm's commands are on PATH in a login shell only, as where a module provides them.
    """

    patience = 20

    def __init__(self, folder, nodes=2, config=(), proctrack="linuxproc", **options):
        super().__init__(folder, nodes + 1, shared_home=True, **options)
        self.login, *self.nodes = self.hosts.values()
        try:
            self._start_slurm(config, proctrack)
        except BaseException:
            self.close()
            raise

    def inventory(self, job=None, slurm=None, **keys):
        """hosts.yaml with the login node alone; `keys` are its own."""
        everyone, self.hosts = self.hosts, {}
        try:
            return super().inventory(job, {"gpu1": {"slurm": slurm or {}, **keys}})
        finally:
            self.hosts = everyone

    def slurm(self, line, **options):
        """The output of a shell line, run as the user in a login shell on the login node."""
        __tracebackhide__ = True
        return self.login.run(f"bash -lc {shlex.quote(line)}", **options).stdout

    def admin(self, line):
        __tracebackhide__ = True
        return self.login.root(f"PATH=/run/slurm/bin:$PATH; {line}").stdout

    def queue(self, fields="%j %T"):
        """A line for each job that is waiting or running."""
        return self.admin(f"squeue --noheader --array --format={shlex.quote(fields)}").splitlines()

    def states(self, *args):
        return jobs.states(self.status(*args))

    def await_state(self, state, *names):
        jobs.await_state(self, state, *names)

    def await_empty_queue(self):
        """Without any command of the product, which could tidy up by itself."""
        until(lambda: not self.queue(), 120)

    def await_oblivion(self):
        """Until Slurm has forgotten every job, which needs a low MinJobAge."""
        until(lambda: not self.admin("squeue --noheader --states=all"), 120)

    def _start_slurm(self, config, proctrack):
        nodes = [
            f"NodeName={node.name} NodeAddr={node.address} CPUs={CPUS} RealMemory=64000 Gres=gpu:2"
            for node in self.nodes
        ]
        files = {
            "slurm.conf": CONFIG.format(
                controller=self.login.address,
                proctrack=proctrack,
                extra="\n".join(config),
                nodes="\n".join(nodes),
            ),
            "gres.conf": "Name=gpu File=/run/slurm/card[0-1]\n",
            "cgroup.conf": "CgroupPlugin=cgroup/v1\n",  # named, so that none is probed for
            "munge.key": os.urandom(64).hex(),
        }
        for host in self.hosts.values():
            (host.folder / "slurm").mkdir()
            for name, text in files.items():
                (host.folder / "slurm" / name).write_text(text)
            host.root(_START.format(daemon="slurmctld" if host is self.login else "slurmd"))
        self.use_venv(VENV)
        until(lambda: self.admin("sinfo -h -p main -o %T 2>&1 || true").split() == ["idle"], 60)

    def use_venv(self, venv):
        self.login.use_venv(venv)
        profile = (self.login.home / ".bash_profile").read_text()
        self.login.write(".bash_profile", f"PATH=$PATH:/run/slurm/bin\n{profile}")


_START = """\
set -e
chmod -R a+rX /run/host/slurm
mount --bind /run/host/slurm /etc/slurm
install -m 400 /etc/slurm/munge.key /run/munge.key
mkdir -p /run/munge /run/slurm/bin /var/tmp/slurm-state
ln -s /dev/null /run/slurm/card0  # Slurm wants a device file for each card
ln -s /dev/zero /run/slurm/card1
for name in sbatch scancel scontrol sinfo squeue srun; do
  cp /usr/bin/$name /run/slurm/bin
  mount --bind /etc/slurm/cgroup.conf /usr/bin/$name
done
munged --force --key-file /run/munge.key --log-file /var/tmp/munge.log --seed-file /var/tmp/seed
{daemon} </dev/null &>/var/tmp/start.log
"""
