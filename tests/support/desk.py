"""A user's desk: a project folder, a private home, and the product's commands run from there."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.gpus import Gpus
from tests.support.hosts import LocalHost, LoopbackHost, finish
from tests.support.processes import Tag
from tests.support.pythons import CHECKOUT, VENV
from tests.support.sshd import SshClient
from tests.support.terminal import Terminal
from tests.support.wait import until

ORCH = [sys.executable, "-m", "orchestrator"]
INHERITED = ("USER", "LOGNAME", "LD_LIBRARY_PATH", "PYTHONPATH")
XDG_FOLDERS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_CACHE_HOME": ".cache",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_RUNTIME_DIR": ".run",
}


def patched_orch(patch):
    """The command line of an `orch` that first runs the Python code `patch`."""
    return [sys.executable, "-c", f"{patch}\nfrom orchestrator.cli.main import main\nmain()"]


class Desk:
    """Use it in a `with` block: leaving it ends all runs, and fails if a process is left."""

    patience = 3  # seconds for processes to go after `kill --all` has returned
    agent_python = None  # in place of every host's own

    def __init__(self, folder, has_ssh=True):
        self.folder = Path(folder)
        self.project = self.folder / "project"
        self.home = self.folder / "home"
        if has_ssh:
            self.ssh = SshClient(self.home / ".ssh")
            self.bin = self.ssh.bin
        else:
            self.bin = self.home / "bin"
            self.bin.mkdir(parents=True)
        self.gpus = Gpus(self.bin)
        self.tag = Tag()
        self.hosts = {}
        self.env = {
            **{name: os.environ[name] for name in INHERITED if name in os.environ},
            **{name: str(self.home / path) for name, path in XDG_FOLDERS.items()},
            "HOME": str(self.home),
            "PATH": f"{self.bin}:{VENV}/bin:{os.environ['PATH']}",
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "TERM": "xterm",
        }
        self._spawned, self._terminals = [], []
        (self.home / XDG_FOLDERS["XDG_RUNTIME_DIR"]).mkdir(mode=0o700)
        self.write("tasks.py", "from orchestrator.tasks import *\n")

    def add_ssh_host(self, name, config=()):
        """Add a host on the next loopback address; `config` are extra sshd_config lines."""
        self.hosts[name] = LoopbackHost(self, name, f"127.0.0.{len(self.hosts) + 2}", config)
        return self.hosts[name]

    def add_local_host(self, name):
        self.hosts[name] = LocalHost(self, name)
        return self.hosts[name]

    def write(self, name, text):
        """Write a file of the project."""
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def copy(self, name):
        """Copy a file or folder of the checkout to the same place in the project."""
        source, target = CHECKOUT / name, self.project / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(source, target, ignore=ignore, dirs_exist_ok=True)
        else:
            shutil.copy(source, target)
        return target

    def inventory(self, job=None, hosts=None, defaults=None):
        """Write hosts.yaml with all the desk's hosts; `hosts` adds keys to them, or more hosts."""
        entries = {name: dict(host.settings) for name, host in self.hosts.items()}
        for name, settings in (hosts or {}).items():
            entries.setdefault(name, {}).update(settings or {})
        sections = {"defaults": defaults, "hosts": entries, "job": job}
        document = {key: value for key, value in sections.items() if value is not None}
        return self.write("hosts.yaml", yaml.safe_dump(document, sort_keys=False))

    def run(self, *argv, check=0, env=None, input=None, timeout=60, cwd=None):
        """Run any program at the desk. `check` is the expected exit code, or None for any."""
        __tracebackhide__ = True
        return finish(self.argv(argv, cwd), check, input, timeout, env=self._environment(env))

    def orch(self, *args, **options):
        __tracebackhide__ = True
        return self.run(*ORCH, *args, **options)

    def inv(self, *args, **options):
        __tracebackhide__ = True
        return self.run(VENV / "bin/inv", *args, **options)

    def make(self, *args, **options):
        """Run the checkout's Makefile in the project, with the tests' environment as it is."""
        __tracebackhide__ = True
        self.copy("Makefile")
        self.copy("scripts")
        return self.run("make", "--old-file=.venv/.installed", f"BIN={VENV}/bin", *args, **options)

    def spawn(self, *args, env=None, cwd=None, program=ORCH, **options):
        """Start `orch` in a session of its own, by default with its output on text pipes."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {**pipes, "text": True, "start_new_session": True, **options}
        argv = self.argv([*program, *args], cwd)
        self._spawned.append(subprocess.Popen(argv, env=self._environment(env), **options))
        return self._spawned[-1]

    def on_terminal(self, *args, **options):
        """As `spawn`, on a terminal of its own."""
        terminal = Terminal()
        self._terminals.append(terminal)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.device)
        program = ["setsid", "--ctty", *options.pop("program", ORCH)]
        options = {**streams, "start_new_session": False, **options}
        terminal.process = self.spawn(*args, program=program, **options)
        return terminal

    def json(self, *args, **options):
        __tracebackhide__ = True
        end = args.index("--") if "--" in args else len(args)
        return json.loads(self.orch(*args[:end], "--json", *args[end:], **options).stdout)

    def status(self, *args, **options):
        __tracebackhide__ = True
        return self.json("status", *args, **options)

    def process(self, name, *args, **options):
        """The entry of `status --json` for `w-0` or `t7/w-0`."""
        __tracebackhide__ = True
        entries = self.status(*args, **options)["processes"]
        found = [e for e in entries if name in (e["name"], f"{e.get('trial')}/{e['name']}")]
        assert len(found) == 1, f"{len(found)} processes are named {name} in {entries}"
        return found[0]

    def processes(self):
        """All that lives at the desk and on its hosts."""
        places = [self.tag, *self.hosts.values()]
        return list({process: None for place in places for process in place.processes()})

    def argv(self, argv, cwd=None):
        """`argv` behind the programs that exec it at the desk."""
        return [*self.tag.prefix, "env", "-C", str(cwd or self.project), *map(str, argv)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self._end_runs()
        finally:
            self.close()

    def close(self):
        """End every process by its pid, and take the hosts down."""
        for host in self.hosts.values():
            host.close()
        until(lambda: not [process.kill() for process in self.processes()])

    def _end_runs(self):
        for process in self._spawned:
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                with contextlib.suppress(BrokenPipeError):
                    pipe.close()
        for terminal in self._terminals:
            terminal.close()
        for host in self.hosts.values():
            host.end_bystanders()
        if self._empties_within(0.05):
            return
        kill = self.orch("kill", "--all", "--grace", "1", check=None)
        if not self._empties_within(self.patience):
            left = "".join(f"  {p.pid} {p.cmdline[:200]}\n" for p in self.processes())
            raise AssertionError(f"left after `kill --all`:\n{left}{kill.stdout}{kill.stderr}")

    def _empties_within(self, seconds):
        try:
            return until(lambda: not self.processes(), seconds)
        except AssertionError:
            return False

    def _environment(self, changes):
        merged = {**self.env, **(changes or {})}
        return {name: str(value) for name, value in merged.items() if value is not None}
