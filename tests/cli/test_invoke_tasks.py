"""Invoke's own parser and program, with our tasks: `inv` reads a line just as `orch` does."""

import os
import shlex
import sys

import pytest
from invoke import Collection, Program, task

from orchestrator import tasks
from orchestrator.cli import main
from orchestrator.cli.parse import parse
from orchestrator.cli.verbs import VERBS


@pytest.fixture
def inv(monkeypatch, tmp_path):
    """Returns the exit code, and each task that ran with what it was given."""
    ran = []

    def execute(_, verb, options):
        flags = {name: value for name, value in options.flags.items() if value}
        ran.append((verb.name, flags, options.words, options.command))
        return 0

    @task
    def db(context, action="", force=False):
        ran.append(("db", action, force, context.config.run.dry))

    @task
    def fresh(context):
        tasks.kill(context, "w-0", grace="1")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["inv", *shlex.split(line)])
        own = [getattr(tasks, name) for name in tasks.__all__]
        try:
            Program(namespace=Collection(db, fresh, *own)).run()
        except SystemExit as leaving:
            return leaving.code, ran
        return 0, ran

    monkeypatch.setattr(main, "execute", execute)
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    return run


@pytest.mark.parametrize(
    "line",
    [
        "logs",
        "logs w-3",
        "logs -f w-3 -n 5",
        "logs -fn50 w-3",
        "logs --grep -n -n 5",
        "logs --grep=--json --json",
        "logs --grep kill",
        "kill --dry w-0",
        "kill w-0 -R",
        "status -w",
        "tensorboard a b",
        "deploy --args -v -v",
        "deploy --args '--lr=1 -x' --set a=-b=-cd --set=c= --name deploy",
        "deploy --args --dry",
        "deploy --args --help",
        "deploy -- python x.py --help 'a b' -- status",
        "deploy -n --hosts gpu1 -- -e",
    ],
)
def test_line_is_read_as_orch_reads_it(inv, line):
    name, *words = shlex.split(line)
    options = parse(VERBS[name], words)
    assert inv(line) == (0, [(name, options.flags, options.words, options.command)])


@pytest.mark.parametrize(
    "line",
    [
        "logs -l",
        "kill -e",
        "kill a b",
        "kill ''",
        "kill --run ''",
        "kill --grace",
        "kill w-0 kill w-1",
        "deploy --",
        "kill deploy --wrong",
        "status -- x",
        "deploy --hosts ''",
    ],
)
def test_mistake_exits_2_and_runs_nothing(inv, line, capsys):
    assert inv(line) == (2, [])
    assert capsys.readouterr().err.startswith("error: ")


@pytest.mark.parametrize("line", ["kill --help", "kill w-0 -h", "--help kill"])
def test_help_runs_nothing(inv, line):
    assert inv(line) == (0, [("kill", {"help": True}, [], [])])


def test_dry_holds_for_every_task_on_the_line(inv):
    dry = {"dry-run": True}
    ran = [("db", "", False, True), ("kill", dry, [], []), ("logs", dry, ["w-0"], [])]
    assert inv("db kill logs --dry w-0") == (0, ran)


def test_users_own_task_may_take_our_names_as_values(inv):
    assert inv("db --action status --force") == (0, [("db", "status", True, False)])


def test_users_own_task_may_call_ours(inv):
    assert inv("--dry fresh") == (0, [("kill", {"grace": "1", "dry-run": True}, ["w-0"], [])])
