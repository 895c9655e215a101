"""A real sshd on loopback, and a client set-up that leaves the user's ~/.ssh alone."""

import contextlib
import os
import pwd
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from tests.support.ttys import sshd_prefix
from tests.support.wait import until

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
ACCOUNT = pwd.getpwuid(os.getuid())
USER = ACCOUNT.pw_name
# The default key exchange costs a fifth of a second more.
QUICK_LOGIN = ["-o", "BatchMode=yes", "-o", "KexAlgorithms=curve25519-sha256"]


def find_program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    assert path, f"{name} is missing; `make test` installs it or says how"
    return path


def make_key(path, kind="ed25519", passphrase=""):
    """Write a key pair to `path` and `path`.pub; return the public key as "TYPE BASE64"."""
    command = ["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-C", "", "-f", str(path)]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
    return Path(f"{path}.pub").read_text().strip()


def free_port(address="127.0.0.1"):
    with socket.create_server((address, 0)) as probe:
        return probe.getsockname()[1]


class Sshd:
    """An sshd that logs the current user in, with `folder`/home as HOME and working folder.

    Its sessions run in bash, whatever the account's login shell is.
    `config` lines win over the built-in ones. `bin`, then `path`, lead the sessions' PATH.
    Use it in a `with` block, or call start() and stop(); a second start keeps the port.
    """

    user = USER

    def __init__(self, folder, address="127.0.0.1", config=(), home=None, path=(), env=None):
        self.folder = Path(folder)
        self.address = address
        self.port = None
        self.config = list(config)
        self.home = Path(home or self.folder / "home")
        self.bin = self.folder / "bin"
        self.log = self.folder / "sshd.log"
        self.authorized_keys = self.folder / "authorized_keys"
        self.host_key = self.folder / "host_key"
        search = ":".join(map(str, [self.bin, *path, SYSTEM_PATH]))
        self.env = {"HOME": str(self.home), "PATH": search, "SHELL": "/bin/bash", **(env or {})}
        self._process = None
        self.bin.mkdir(parents=True)
        self.home.mkdir(parents=True, exist_ok=True)
        self.authorized_keys.touch()
        self.public_key = make_key(self.host_key)

    @property
    def pid(self):
        return self._process.pid

    def authorize(self, public_key):
        with self.authorized_keys.open("a") as file:
            file.write(f"{public_key}\n")

    def start(self):
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        # Another process may take a free port before sshd binds it.
        for port in [self.port] if self.port else (free_port(self.address) for _ in range(5)):
            if self._listen(port):
                self.port = port
                return self
        raise AssertionError(f"sshd did not start:\n{self.log.read_text()}")

    def stop(self):
        """End the listener and the connections it still serves, but not what they started."""
        if self._process is None:
            return
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._process.wait()
        self._process = None

    def drop_connections(self):
        for pid in self.pids()[1:]:
            with contextlib.suppress(ProcessLookupError):  # One may follow its parent at once.
                os.kill(pid, signal.SIGKILL)

    def pids(self):
        """The listener, then the sshd processes of its open connections."""
        found = [self.pid]
        for pid in found:
            with contextlib.suppress(OSError):
                children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
                found.extend(int(child) for child in children if _is_sshd(child))
        return found

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def _listen(self, port):
        pid_file = self.folder / "sshd.pid"
        pid_file.unlink(missing_ok=True)
        config = self._write_config(port, pid_file)
        command = [*sshd_prefix(), find_program("sshd"), "-D", "-e", "-f", config]
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={}
            )
        until(lambda: pid_file.exists() or process.poll() is not None)
        self._process = process if process.returncode is None else None
        return self._process is not None

    def _write_config(self, port, pid_file):
        # Included, so that a Match block among the extra lines ends with them.
        extra = self.folder / "sshd_config.extra"
        extra.write_text("".join(f"{line}\n" for line in self.config))
        variables = " ".join(f'"{name}={value}"' for name, value in self.env.items())
        lines = [
            f'Include "{extra}"',
            f"ListenAddress {self.address}:{port}",
            f'HostKey "{self.host_key}"',
            f'PidFile "{pid_file}"',
            f'AuthorizedKeysFile "{self.authorized_keys}"',
            f"SetEnv {variables}",
            f"ForceCommand {_session_command()}",
            "PermitUserRC no",
            "StrictModes no",
            "UsePAM no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "PrintMotd no",
            "PrintLastLog no",
        ]
        config = self.folder / "sshd_config"
        config.write_text("\n".join(lines) + "\n")
        return config


def _session_command():
    """What sshd has the account's login shell run."""
    # sshd starts a session in the account's real home, whatever HOME says.
    command = 'cd && eval "${SSH_ORIGINAL_COMMAND:-exec $SHELL -l}"'
    if Path(ACCOUNT.pw_shell).name == "bash":
        return command  # A second bash would read .bashrc again.
    return f"exec /bin/bash -c {shlex.quote(command)}"


def _is_sshd(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text().startswith("sshd")
    except OSError:
        return False


class SshClient:
    """A key, a known_hosts and an ssh_config in `folder`.

    ssh finds its files by the account's home, not by $HOME, so `bin` holds an `ssh` that adds
    `-F config`. Put `path` in PATH to use it.
    """

    def __init__(self, folder):
        self.folder = Path(folder)
        self.key = self.folder / "id_ed25519"
        self.known_hosts = self.folder / "known_hosts"
        self.config = self.folder / "config"
        self.bin = self.folder / "bin"
        self.ssh = self.bin / "ssh"
        self.path = f"{self.bin}:{os.environ['PATH']}"
        self.bin.mkdir(parents=True)
        self.public_key = make_key(self.key)
        self.known_hosts.touch()
        self.config.touch()
        real = shlex.join([find_program("ssh"), "-F", str(self.config)])
        self.ssh.write_text(f'#!/bin/sh\nexec {real} "$@"\n')
        self.ssh.chmod(0o755)

    def add(self, name, server, known=True, authorized=True, **options):
        """Make `ssh NAME` reach `server`. `options` are ssh_config keywords; None drops one."""
        if authorized:
            server.authorize(self.public_key)
        if known:
            self.trust(server)
        settings = {
            "HostName": server.address,
            "Port": server.port,
            "User": server.user,
            "IdentityFile": f'"{self.key}"',
            "IdentityAgent": "none",
            "UserKnownHostsFile": f'"{self.known_hosts}"',
            "GlobalKnownHostsFile": "/dev/null",
            **options,
        }
        with self.config.open("a") as file:
            file.write(f"Host {name}\n")
            file.writelines(f"  {k} {v}\n" for k, v in settings.items() if v is not None)

    def trust(self, server):
        where = server.address if server.port == 22 else f"[{server.address}]:{server.port}"
        with self.known_hosts.open("a") as file:
            file.write(f"{where} {server.public_key}\n")

    def run(self, name, command, input="", timeout=30):
        argv = [self.ssh, *QUICK_LOGIN, name, command]
        return subprocess.run(argv, input=input, capture_output=True, text=True, timeout=timeout)
