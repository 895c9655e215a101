"""A desk and hosts that are separate machines, made of namespaces. Needs root, but not pytest."""

import ctypes
import functools
import os
import shlex
import subprocess

from tests.support.desk import Desk
from tests.support.lab_host import USERS, LabHost
from tests.support.network import HOLD, Network, Port
from tests.support.processes import live_processes
from tests.support.sshd import find_program

MAX_HOSTS = 250
CLONE_NEWNET = 0x40000000


@functools.cache
def why_no_lab():
    """The reason why this machine cannot make a lab, or None."""
    if os.geteuid() != 0:
        return "separate hosts need root"
    trial = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true"]
    if subprocess.run(trial, capture_output=True).returncode:
        return "separate hosts need the right to make namespaces"
    return None


def take_own_loopback():
    """For this process and all that it starts, so that tests side by side share no port."""
    libc = ctypes.CDLL(None, use_errno=True)
    assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
    subprocess.run([find_program("ip"), "link", "set", "lo", "up"], check=True)


class Lab(Desk):
    """Hosts gpu1...gpuN, where the desk logs in as `dev`. Use it in a `with` block.

    The names are aliases in the desk's ssh_config, and a machine's own name resolves to
    127.0.1.1; with `dns`, every name resolves to its real address everywhere. `rtt_ms` lies
    between the desk and the hosts. `home_mb` puts /home on a disk of that size.
    """

    def __init__(
        self, folder, count=2, shared_home=False, dns=False, rtt_ms=0, gpus=0, home_mb=None
    ):
        assert 1 <= count <= MAX_HOSTS, f"a lab has 1 to {MAX_HOSTS} hosts"
        super().__init__(folder.resolve())
        self.address = "10.213.0.1"
        self.home_mb = home_mb
        self.network = Network(self.folder)
        self._dns = dns
        self._cable = Port("desk0", self.address, "desk" if rtt_ms else "hosts")
        self._host_cables = [Port(f"gpu{n}", f"10.213.1.{n}") for n in range(1, count + 1)]
        try:
            self.network.start([self._cable, *self._host_cables], rtt_ms)
            self._start_desk()
            self._start_hosts(shared_home, gpus)
            self.mend_all()
        except BaseException:
            self.network.close()
            raise

    def cut(self):
        """Cut the desk off."""
        self.network.disconnect(self._cable)

    def mend(self):
        self.network.connect(self._cable)

    def mend_all(self):
        self.network.connect(self._cable, *self._host_cables)

    def name_files(self, own_name):
        """The files in /etc by which a machine looks names up."""
        known = {own_name: "127.0.1.1"}
        if self._dns:
            known = {"desk": self.address, **{c.name: c.address for c in self._host_cables}}
        lines = [f"{address} {name}\n" for name, address in known.items()]
        return {
            "hosts": "".join(["127.0.0.1 localhost\n", *lines]),
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        }

    def argv(self, argv, cwd=None):
        enter = ["nsenter", f"--target={self._holder.pid}", "--net", "--mount", "--uts"]
        return [*enter, *super().argv(argv, cwd)]

    def processes(self):
        # One pass over /proc, where asking each host would take one for each.
        namespaces = {self.hosts[cable.name].namespace for cable in self._host_cables}
        inside = live_processes(lambda pid: os.readlink(f"/proc/{pid}/ns/pid") in namespaces)
        return self.tag.processes() + [p for p in inside if p.uid in USERS.values()]

    def close(self):
        try:
            super().close()
        finally:
            self.network.close()

    def _end_runs(self):
        self.mend_all()
        if self.home_mb:
            for cable in self._host_cables:
                self.hosts[cable.name].free_disk()
        super()._end_runs()

    def _start_desk(self):
        script = ["echo desk > /proc/sys/kernel/hostname"]
        for name, text in self.name_files("desk").items():
            (self.folder / name).write_text(text)
            script.append(f"mount --bind {shlex.quote(str(self.folder / name))} /etc/{name}")
        argv = ["unshare", "--mount", "--uts", "bash", "-ec", "\n".join([*script, HOLD])]
        self._holder = self.network.launch(self._cable, argv)
        self.network.await_ready(self._holder)

    def _start_hosts(self, shared_home, gpus):
        shared = self._make_homes("shared-home") if shared_home else None
        for cable in self._host_cables:
            host = LabHost(self, cable, *(shared or self._make_homes(f"{cable.name}/home")))
            self.hosts[host.name] = host
            self.ssh.add(host.name, host)
            if gpus:
                host.gpus.install(gpus)
            host.power_on()
        for host in self.hosts.values():
            host.await_boot()

    def _make_homes(self, name):
        """A folder to be a host's /home, and the test's way to it."""
        homes = self.folder / name
        homes.mkdir(parents=True)
        if self.home_mb:
            return homes, self.network.mount_small_disk(homes, self.home_mb)
        return homes, homes
